"""The frame rate of a recording, from the times between its scanner's transmit events."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deepformer_jax.acquisition.recording import PRF_RANGE_HZ

JITTER = 0.02
"""Frames are evenly spaced if their intervals are within this fraction of the first."""


class Timeline(NamedTuple):
    durations_s: Float[np.ndarray, " event"]
    """From each event to the next, and from the last to the first. Not positive if unknown."""
    events: Int[np.ndarray, "frame acquisition"]
    """The index of each stored acquisition's event."""

    @classmethod
    def from_durations(cls, durations_s: Float[np.ndarray, "frame acquisition"]) -> "Timeline":
        """Create the timeline of a scanner whose every event is stored, in order."""
        return cls(durations_s.ravel(), np.arange(durations_s.size).reshape(durations_s.shape))

    def select(self, acquisitions: np.ndarray | slice) -> "Timeline":
        return self._replace(events=self.events[:, acquisitions])

    def compute_intervals_s(self) -> Float[np.ndarray, " interval"]:
        """Return the time from each acquisition to the next, or NaN where it is unknown."""
        durations_s = np.tile(self.durations_s, 2)
        is_known = (durations_s > 0) & (durations_s < 1 / PRF_RANGE_HZ[0])
        times_s, unknown_counts = (
            np.cumulative_sum(values, include_initial=True)
            for values in (np.where(is_known, durations_s, 0), ~is_known)
        )
        starts = self.events.ravel()[:-1]
        stops = starts + np.diff(self.events.ravel()) % len(self.durations_s)
        is_complete = (unknown_counts[stops] == unknown_counts[starts]) & (stops > starts)
        return np.where(is_complete, times_s[stops] - times_s[starts], np.nan)


def find_frame_rate(timeline: Timeline | None) -> tuple[float, int | None] | None:
    """Return `Recording.prf_hz` and `frames_per_burst`, or None if the rate is unknown or uneven.

    Each acquisition of `timeline` starts a frame.
    """
    if timeline is None or timeline.events.size < 2:
        return None
    intervals_s = timeline.compute_intervals_s()
    is_regular = np.abs(intervals_s - intervals_s[0]) <= JITTER * intervals_s[0]
    if not is_regular[0]:
        return None
    prf_hz = float(f"{1 / intervals_s[is_regular].mean():.7g}")  # files hold float32
    pause_counts = np.flatnonzero(~is_regular) + 1
    burst_size = int(pause_counts[0]) if len(pause_counts) else None
    if not PRF_RANGE_HZ[0] <= prf_hz <= PRF_RANGE_HZ[1] or np.any(pause_counts % (burst_size or 1)):
        return None
    return prf_hz, burst_size
