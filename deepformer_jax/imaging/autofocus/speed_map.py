"""Estimating a sound-speed map from a recording."""

import logging
from collections.abc import Callable

import numpy as np

from deepformer_jax._utils.errors import add_error_context, require_between, require_type
from deepformer_jax._utils.progress import Progress, ignore_progress
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.imaging.autofocus.fit import fit_delays
from deepformer_jax.imaging.autofocus.phase_errors import PhaseMeter
from deepformer_jax.imaging.autofocus.tomography import SlownessMesh

logger = logging.getLogger(__name__)


def estimate_sound_speed_map(
    recording: Recording,
    *,
    frame: int = 0,
    keep_every: int | None = None,
    progress: Progress = ignore_progress,
) -> SoundSpeedMap:
    """Return the map that focuses one frame best, starting from the recording's medium.

    Unless the fit also improves channels that it did not use, it warns and returns that medium. A
    uniform one then has a `confidence` of zero.

    Args:
        recording: With three or more transmits of any kind. If it has a map, that is refined.
        frame: The index of the frame.
        keep_every: Use one transmit in this many.
        progress: Called with the job's name, the steps done, their total and a remark.
    """
    require_type("recording", recording, Recording)
    require_type("frame", frame, int, np.integer)
    require_type("progress", progress, Callable)
    with add_error_context(recording.name):
        require_between("frame index", frame, -len(recording), len(recording) - 1, "frames")
        meter = PhaseMeter(recording.acquisition, recording[frame], keep_every)
    mesh = SlownessMesh(meter)
    if fit := fit_delays(meter, mesh, progress):
        return mesh.create_map(fit.parameters)._replace(confidence=mesh.compute_confidence(fit))
    initial = recording.acquisition.sound_speed_map
    kept = "its map" if initial else f"the uniform {recording.acquisition.sound_speed_m_s:.0f} m/s"
    reason = "no map improves channels that the fit did not use"
    if not meter.has_enough_transmits:
        reason = "a map needs three or more transmits"
    logger.warning("%s: %s, so it keeps %s", recording.name, reason, kept)
    uniform = mesh.create_map(np.zeros(mesh.jacobian.shape[1]))
    return initial or uniform._replace(confidence=np.zeros_like(uniform.sound_speed_m_s))
