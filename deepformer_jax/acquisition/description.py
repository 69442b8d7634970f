"""Everything that is needed to turn a frame's samples into an image."""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between, require_type
from deepformer_jax.acquisition.probe import Probe
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.acquisition.transmits import ELEMENT_FIELDS, Transmits

UNUSED = -1
"""In `Acquisition.channel_element`, a channel that was connected to no element."""

MAX_FRAME_SAMPLES = 2**30
MAX_FRAME_TRACES = 2**22
MIN_DEPTH_FRACTION = 0.8
"""If most compounded transmits reach less of the deepest one's depth, the image extends to that."""


@dataclass(frozen=True, eq=False)
class Acquisition:
    """How a frame of (transmit, channel, sample) is recorded.

    Args:
        probe: The elements.
        transmits: The waves, in the order of the frame's first axis.
        channel_element: The (transmit, channel) indices of the receiving elements; −1 for none.
        n_samples: The length of a trace.
        sampling_frequency_hz: Of the traces.
        center_frequency_hz: Of the echoes.
        modulation_frequency_hz: Of IQ samples. Zero for RF samples.
        sound_speed_m_s: The speed that the transmit delays were computed for.
        bandwidth_hz: The width of the pass band about the centre frequency, at −6 dB. Default:
            1.5 centre frequencies of RF, and all of IQ.
        sound_speed_map: The medium, if it is not uniform. It changes the delays alone.
    """

    probe: Probe
    transmits: Transmits
    channel_element: Int[np.ndarray, "transmit channel"]
    n_samples: int
    sampling_frequency_hz: float
    center_frequency_hz: float
    modulation_frequency_hz: float = 0.0
    sound_speed_m_s: float = 1540.0
    bandwidth_hz: float | None = None
    sound_speed_map: SoundSpeedMap | None = None

    def __post_init__(self) -> None:
        require_type("probe", self.probe, Probe)
        require_type("transmits", self.transmits, Transmits)
        require_type("n_samples", self.n_samples, int, np.integer)
        elements = convert_to_array("channel_element", self.channel_element, ndim=2, dtype=int)
        object.__setattr__(self, "channel_element", elements)
        require_between("sampling frequency", self.sampling_frequency_hz, 1e4, 1e10, "Hz")
        require_between("centre frequency", self.center_frequency_hz, 1e4, 1e9, "Hz")
        require_between("modulation frequency", self.modulation_frequency_hz, -1e9, 1e9, "Hz")
        require_between("sound speed", self.sound_speed_m_s, 200, 20_000, "m/s")
        if self.bandwidth_hz is not None:
            center_hz = self.center_frequency_hz
            require_between("bandwidth", self.bandwidth_hz, center_hz / 50, 2 * center_hz, "Hz")
        require_type("sound_speed_map", self.sound_speed_map, SoundSpeedMap, optional=True)
        if self.sound_speed_map:
            object.__setattr__(self, "sound_speed_map", self.sound_speed_map.validate())
        check_frame_size(self.shape)
        if len(elements) != len(self.transmits):
            raise InputError(
                f"the samples hold {len(elements)} transmits, "
                f"but the metadata describes {len(self.transmits)}"
            )
        if not (origin_x_m := np.abs(self.transmits.origin_x_m).max()) < self.probe.radius_m:
            raise InputError(
                f"origin_x_m reaches {origin_x_m:g}, beyond radius_m, {self.probe.radius_m:g}"
            )
        element_count = len(self.probe.element_x_m)
        if elements.min() < UNUSED or elements.max() >= element_count:
            raise InputError(
                f"channel_element spans {elements.min()} to {elements.max()}, "
                f"outside the probe's {element_count} elements"
            )
        for name in ELEMENT_FIELDS:
            if (array := getattr(self.transmits, name)) is not None and (
                array.shape[1] != element_count
            ):
                raise InputError(f"{name} has shape {array.shape}, for {element_count} elements")

    @property
    def shape(self) -> tuple[int, int, int]:
        """A frame's (transmit, channel, sample) counts."""
        return (len(self.channel_element), self.channel_element.shape[1], self.n_samples)

    @property
    def is_iq(self) -> bool:
        return self.modulation_frequency_hz != 0

    @property
    def wavelength_m(self) -> float:
        return self.sound_speed_m_s / self.center_frequency_hz

    @property
    def depth_range_m(self) -> tuple[float, float]:
        """The depths whose on-axis echoes fall among the samples of some focal zone."""
        zones_s = self.transmits.first_sample_s[self.transmits.arrange_in_zones()]
        first_s = np.median(zones_s, axis=1)
        duration_s = (self.n_samples - 1) / self.sampling_frequency_hz
        last_s, latest_s = first_s.max() + duration_s, zones_s.max() + duration_s
        if not self.transmits.are_scan_lines and last_s < MIN_DEPTH_FRACTION * latest_s:
            last_s = latest_s
        start, stop = np.array([first_s.min(), last_s]) * self.sound_speed_m_s / 2
        return max(float(start), 0.0), float(stop)

    def check_frame(self, frame: object) -> None:
        """Raise `InputError` unless `frame` is a NumPy or JAX array of this shape and kind."""
        shape, dtype = getattr(frame, "shape", None), getattr(frame, "dtype", np.dtype(object))
        if shape != self.shape or getattr(dtype, "kind", "O") not in ("c" if self.is_iq else "iuf"):
            raise InputError(
                f"a frame must be {'complex' if self.is_iq else 'real'}, with shape {self.shape}; "
                f"this {type(frame).__name__} has type {dtype} and shape {shape}"
            )


def check_frame_size(shape: tuple[int, ...]) -> None:
    """Raise `InputError` if a (transmit, channel, sample) shape is empty or above the limits."""
    size = float(math.prod(max(count, 0) for count in shape))
    require_between("size of a frame", size, 1, MAX_FRAME_SAMPLES, "samples")
    require_between("size of a frame", size / shape[-1], 1, MAX_FRAME_TRACES, "traces")
