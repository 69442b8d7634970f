"""The public `Recording`: that of `acquisition`, with the constructor that needs a reader."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from deepformer_jax import acquisition
from deepformer_jax._utils.errors import require_type


@dataclass(frozen=True, eq=False, repr=False)
class Recording(acquisition.Recording):
    __doc__ = acquisition.Recording.__doc__

    @staticmethod
    def from_array(
        samples: Any,
        *,
        axes: Sequence[str],
        sampling_frequency_hz: float,
        center_frequency_hz: float,
        probe: Mapping[str, Any],
        transmits: Mapping[str, Any],
        stacked_transmits: Mapping[str, int] | None = None,
        element_pairs: Mapping[str, Any] | None = None,
        modulation_frequency_hz: float | None = None,
        q_sign: int | None = None,
        sound_speed_m_s: float | None = None,
        prf_hz: float | None = None,
        name: str = "array",
    ) -> "Recording":
        """Create a recording from samples in memory, described by the keys of a YAML sidecar.

        Args:
            samples: A NumPy or JAX array of RF or IQ. A frame is copied from it when indexed.
            axes: A name for each of its axes: `frame`, `transmit`, `channel`, `pair`, `sample`
                or `iq`.
            sampling_frequency_hz: Of the samples.
            center_frequency_hz: Of the transmitted pulse.
            probe: The sidecar's `probe` section. Arrays can stand for its lists.
            transmits: The sidecar's `transmits` section, likewise.
            stacked_transmits: The `count` and `samples` of transmits along the sample axis.
            element_pairs: Each trace's `transmit` and `receive` element, and their `first_index`.
            modulation_frequency_hz: Of complex samples; 0 for analytic RF. Default: the centre
                frequency, unless the spectrum shows analytic RF.
            q_sign: −1 if Q has the opposite sign, or 1 to skip that check.
            sound_speed_m_s: Default: 1540.
            prf_hz: The frame rate, for `doppler`.
            name: For messages.
        """
        from deepformer_jax.formats import bare  # pydantic is slow to import

        keys = {
            "axes": axes,
            "sampling_frequency_hz": sampling_frequency_hz,
            "center_frequency_hz": center_frequency_hz,
            "probe": probe,
            "transmits": transmits,
            "stacked_transmits": stacked_transmits,
            "element_pairs": element_pairs,
            "modulation_frequency_hz": modulation_frequency_hz,
            "q_sign": q_sign,
            "sound_speed_m_s": sound_speed_m_s,
            "prf_hz": prf_hz,
        }
        require_type("name", name, str)
        return Recording(**vars(bare.wrap_array(name, samples, keys)))
