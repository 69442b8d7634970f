"""From the acquisitions of a scanner's frame to recordings that each make one image a frame.

Transmits that cannot share an image become parts. Within a part, `repeats` merges the
acquisitions of one transmit, and turns its repetitions into frames.
"""

import dataclasses
import logging
from collections.abc import Callable, Sequence

import numpy as np

from deepformer_jax.acquisition import Recording, Transmits
from deepformer_jax.acquisition.coordinates import ROUNDING
from deepformer_jax.acquisition.transmits import PerTransmit
from deepformer_jax.formats.parts import Indices, Part, collect_parts, group_indices
from deepformer_jax.formats.sequences import coded_transmits, repeats
from deepformer_jax.formats.sequences.pulses import (
    HARMONIC_RATIOS,
    Pulse,
    compress_pulses,
    is_harmonic,
    set_echo_frequency,
)
from deepformer_jax.formats.sequences.timing import Timeline

Groups = list[tuple[str, Indices]]

logger = logging.getLogger(__name__)


def split_sequence(
    recording: Recording,
    pulses: Sequence[Pulse] | None = None,
    pulse_hz: float | None = None,
    timeline: Timeline | None = None,
) -> list[Part]:
    """Return the parts of `recording`, whose transmits are a scanner's acquisitions in order.

    Args:
        recording: Its weights include the pulses' polarities.
        pulses: Of each transmit. Default: all alike.
        pulse_hz: The transmit frequency. Default: the centre frequency.
        timeline: When the acquisitions were made, if the file says.
    """
    pulses = pulses or [Pulse()] * len(recording.acquisition.transmits)
    center_hz = recording.acquisition.center_frequency_hz
    pulse_hz = pulse_hz or center_hz
    if center_hz > HARMONIC_RATIOS[1] * pulse_hz:
        logger.warning(
            "%s: the demodulation frequency, %g Hz, is far above the pulse's, %g Hz; "
            "--pass-band chooses the frequencies to image",
            *(recording.name, center_hz, pulse_hz),
        )
    sequence = _Sequence(compress_pulses(recording, pulses, pulse_hz), pulses, pulse_hz, timeline)
    splitters = (
        sequence.split_by_kind,
        sequence.split_by_steering,
        sequence.split_by_repeat_count,
        sequence.split_shared_lines,
    )
    return sequence.create_parts(np.arange(len(pulses)), splitters)


class _Sequence:
    """Each `split_` method divides the acquisitions at some indices into named groups."""

    def __init__(
        self,
        recording: Recording,
        pulses: Sequence[Pulse],
        pulse_hz: float,
        timeline: Timeline | None,
    ) -> None:
        self._recording, self._pulse_hz, self._timeline = recording, pulse_hz, timeline
        self._transmits = recording.acquisition.transmits
        self._identities = repeats.identify_acquisitions(recording.acquisition, pulses)
        self._is_coded = coded_transmits.find_coded_transmits(recording.acquisition)
        focus_m = self._transmits.focus_m
        self._is_line = ~self._is_coded & np.isfinite(focus_m) & (focus_m > 0)

    def create_parts(
        self, indices: Indices, splitters: Sequence[Callable[[Indices], Groups]]
    ) -> list[Part]:
        """Apply `splitters` until none divides a group further."""
        for split in splitters:
            if len(groups := split(indices)) > 1:
                return collect_parts(groups, lambda group: self.create_parts(group, splitters))
        if not repeats.are_inverted_pairs(self._identities[indices]):
            order = 2 if is_harmonic(self._recording, self._pulse_hz) else 1
            return [Part("", self._reject_fundamental(self._merge(indices, order)))]
        total = self._merge(indices, order=2, gain=2.0)
        if is_harmonic(self._recording, self._pulse_hz):
            return [Part("", total)]
        return [Part("difference", self._merge(indices, order=1)), Part("sum", total)]

    def split_by_kind(self, indices: Indices) -> Groups:
        masks = [self._is_coded, self._is_line, self._transmits.focus_m == 0]
        kinds = np.select(masks, ["coded", "focused", "single-element"], "")[indices]
        return [
            (kind or self._transmits[group].kind.replace(" ", "-"), group)
            for kind, group in _group(indices, kinds.tolist())
        ]

    def split_by_steering(self, indices: Indices) -> Groups:
        """Separate the directions of a spatially compounded scan."""
        transmits = self._transmits[indices]
        if not (self._is_line[indices].all() and transmits.have_crossing_lines):
            return []
        normal_rad = self._recording.acquisition.probe.compute_normal_rad(transmits.origin_x_m)
        steering_deg = np.degrees(transmits.angle_rad - normal_rad).round(1) + 0.0
        views = _find_views(transmits, steering_deg)
        if min(map(len, views)) < 2:
            return []
        return [(f"steered{np.median(steering_deg[view]):+g}deg", indices[view]) for view in views]

    def split_by_repeat_count(self, indices: Indices) -> Groups:
        """Separate an ensemble, as for Doppler, from transmits that are repeated less often."""
        identities = self._identities[indices]
        is_ensemble = repeats.find_ensemble(identities)
        if not is_ensemble.any():
            return []
        if np.ptp(identities["pulse"]):
            return [("pulse", group) for _, group in _group(indices, identities["pulse"].tolist())]
        return [("scan", indices[~is_ensemble]), ("ensemble", indices[is_ensemble])]

    def split_shared_lines(self, indices: Indices) -> Groups:
        """Separate different transmits with one line and focus, as in amplitude modulation."""
        if not self._is_line[indices].all():
            return []
        transmits, waves = self._transmits[indices], self._identities["wave"][indices]
        targets = np.rint(np.c_[transmits.position_m, transmits.focus_m] / ROUNDING)
        ranks = np.zeros(len(indices), int)
        for group in group_indices(map(tuple, targets)).values():
            ranks[group] = np.unique(waves[group], return_inverse=True)[1]
        return [("aperture", group) for _, group in _group(indices, ranks.tolist())]

    def _merge(self, indices: Indices, order: int, gain: float = 1.0) -> Recording:
        """`order` is the harmonic that is imaged, to whose power a pulse's polarity acts."""
        identities = self._identities[indices]
        gains = gain * identities["polarity"] ** order
        recording = repeats.merge_repeats(
            self._recording, indices, identities, gains, self._timeline
        )
        recording = set_echo_frequency(recording, order * self._pulse_hz)
        is_coded = self._is_coded[indices].all()
        return coded_transmits.decode_transmits(recording) if is_coded else recording

    def _reject_fundamental(self, recording: Recording) -> Recording:
        """End a harmonic's pass band half-way to the fundamental, if the samples can hold that."""
        acquisition = recording.acquisition
        distance_hz = acquisition.center_frequency_hz - self._pulse_hz
        is_sampled = not acquisition.is_iq or distance_hz < 0.4 * acquisition.sampling_frequency_hz
        if not (is_harmonic(recording, self._pulse_hz) and is_sampled):
            return recording
        return dataclasses.replace(
            recording,
            acquisition=dataclasses.replace(acquisition, bandwidth_hz=distance_hz),
            inferred=(*recording.inferred, "second-harmonic pass band"),
        )


def _find_views(transmits: Transmits, steering_deg: PerTransmit) -> list[Indices]:
    """Return the transmits of each view, whose steering may vary from line to line.

    If all origins fire equally often, the nth transmit of each is one sweep, and sweeps that are
    steered alike are one view. Otherwise each steering angle is a view.
    """
    origins = list(group_indices(np.rint(transmits.origin_x_m / ROUNDING).tolist()).values())
    if len(set(map(len, origins))) == 1:
        sweeps = np.transpose(origins)
        groups = group_indices(row.tobytes() for row in steering_deg[sweeps]).values()
        views = [np.sort(sweeps[group], axis=None) for group in groups]
        if not any(transmits[view].have_crossing_lines for view in views):
            return views
    return list(group_indices(steering_deg.tolist()).values())


def _group[Key](indices: Indices, keys: list[Key]) -> list[tuple[Key, Indices]]:
    return [(key, indices[group]) for key, group in group_indices(keys).items()]
