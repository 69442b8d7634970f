"""The beamformed frames that Doppler takes, and the frequency of their echoes."""

import logging

import jax
import numpy as np

from deepformer_jax.acquisition import UNUSED, Recording
from deepformer_jax.core.signal.demodulation import demodulate, describe_baseband, plan_demodulation
from deepformer_jax.core.signal.offset import RING_DOWN_FRACTION
from deepformer_jax.imaging.batches import find_most_common
from deepformer_jax.imaging.pipeline import Pipeline

FAULT_DETECTION_FRAMES = 7
PHASE_MESSAGE = (
    "Doppler needs the echoes' phase, which dmas, slsc, interpolate and real-valued methods or "
    "models discard; use das, rdas, mv or cf"
)

logger = logging.getLogger(__name__)


def find_common_channel_table(pipeline: Pipeline, recording: Recording) -> jax.Array:
    """Return the channels that most frames can use. A changing mask would look like motion."""
    count = len(recording)
    indices = np.linspace(0, count - 1, min(count, FAULT_DETECTION_FRAMES)).astype(int)
    tables = [np.asarray(pipeline.prepare_frame(recording[i]).channel_table) for i in indices]
    tables = [table for table in tables if (table != UNUSED).any()] or tables  # not blank
    return jax.device_put(tables[find_most_common(tables)])


def find_echo_frequency_hz(recording: Recording) -> float:
    """Return the stated frequency or, within a user's pass band, the echoes' mean frequency.

    A pass band makes its midpoint the centre frequency, wherever the echoes lie within it.
    """
    acquisition = recording.acquisition
    if "pass_band_hz" not in dict(recording.adjustments):
        return recording.echo_frequency_hz or acquisition.center_frequency_hz
    frame = next((frame for frame in recording if frame.any()), recording[0])
    iq = np.asarray(demodulate(frame[len(frame) // 2][None], plan_demodulation(acquisition)))
    iq = iq[..., int(RING_DOWN_FRACTION * iq.shape[-1]) :].astype(complex)
    cycles = float(np.angle(np.sum(iq[..., 1:] * iq[..., :-1].conj()))) / (2 * np.pi)
    baseband = describe_baseband(acquisition)
    frequency_hz = baseband.modulation_frequency_hz + cycles * baseband.sampling_frequency_hz
    logger.info("%s: the echoes' mean frequency is %.3g Hz", recording.name, frequency_hz)
    return frequency_hz
