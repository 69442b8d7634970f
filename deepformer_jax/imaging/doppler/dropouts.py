"""Finding the frames in which a transmit is blank.

Such a frame adds an impulse of clutter in slow time, which passes the clutter filter.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool

from deepformer_jax.acquisition import Recording
from deepformer_jax.core.signal.offset import RING_DOWN_FRACTION

MAX_CHANNELS = 8
BLANK_RATIO = 0.5
"""A blank transmit's amplitude over its usual one. It may hold noise, if only firing failed."""
MIN_USUAL_RATIO = 0.1
"""Of the strongest transmit's amplitude. A weaker one may have no echo in a noise-free scan."""


class DropoutDetector:
    """Measures each transmit's amplitude as `recording` is read, so no frame is read again."""

    def __init__(self, source: Recording) -> None:
        self._source = source
        self._amplitudes = np.zeros((len(source), len(source.acquisition.transmits)), np.float32)
        self.recording = dataclasses.replace(source, read_frame=self._read_frame)

    def find_complete_frames(self, start: int, stop: int) -> Bool[np.ndarray, " frame"]:
        """Return which of these frames, which must have been read, have no blank transmit."""
        amplitudes = self._amplitudes[start:stop]
        usual = np.array([np.quantile(a[a > 0], 0.75) if a.any() else 0 for a in amplitudes.T])
        # A target that crosses a focused beam changes its amplitude by any factor.
        ratio = 0 if self._source.acquisition.transmits.are_scan_lines else BLANK_RATIO
        is_blank = (amplitudes <= ratio * usual) & (usual > MIN_USUAL_RATIO * usual.max())
        return amplitudes.any(axis=1) & ~is_blank.any(axis=1)

    def _read_frame(self, index: int) -> np.ndarray:
        frame = self._source.read_frame(index)
        if self._amplitudes[index].any():
            return frame
        self._source.acquisition.check_frame(frame)
        _, channel_count, sample_count = frame.shape
        channels = np.unique(np.linspace(0, channel_count - 1, MAX_CHANNELS).astype(int))
        echoes = np.asarray(frame[:, channels, int(RING_DOWN_FRACTION * sample_count) :])
        with np.errstate(invalid="ignore"):  # an infinite sample is reported later
            deviations = echoes.std(axis=-1, dtype=np.result_type(echoes, float))
        self._amplitudes[index] = deviations.real.mean(axis=-1)
        return frame
