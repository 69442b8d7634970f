"""The elements fire at fixed times, so in a medium of another sound speed the waves refract."""

import dataclasses
from typing import Any

import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition.description import Acquisition
from deepformer_jax.acquisition.firing import has_ideal_delays


def refract_waves(acquisition: Acquisition, sound_speed_m_s: Any) -> tuple[Any, Any]:
    """Return each transmit's angle and focus at `sound_speed_m_s`, a NumPy or JAX scalar."""
    xp, transmits = sound_speed_m_s.__array_namespace__(), acquisition.transmits
    ratio = sound_speed_m_s / acquisition.sound_speed_m_s
    normal_rad = acquisition.probe.compute_normal_rad(transmits.origin_x_m)
    before_rad = transmits.angle_rad - normal_rad
    # Along the face, the firing times keep their slope (Snell's law) and their curvature.
    after_rad = xp.asin(ratio * np.sin(before_rad))
    is_plane = np.isinf(transmits.focus_m)
    focus_m = np.where(is_plane, 0.0, transmits.focus_m)
    relative_focus = focus_m / acquisition.probe.radius_m
    before, after = np.cos(before_rad), xp.cos(after_rad)
    scale = after**2 / (ratio * before * (before + relative_focus) - after * relative_focus)
    # A convex probe's plane wave curves a little too, but it must not become a scan line.
    return normal_rad + after_rad, xp.where(is_plane, np.inf, scale * focus_m)


def change_sound_speed(acquisition: Acquisition, sound_speed_m_s: float) -> Acquisition:
    """Return the same firings in a uniform medium of `sound_speed_m_s`."""
    changed = dataclasses.replace(
        acquisition, sound_speed_m_s=sound_speed_m_s, sound_speed_map=None
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        angle_rad, focus_m = refract_waves(acquisition, np.float64(sound_speed_m_s))
    if np.isnan(angle_rad).any():
        raise InputError(f"at {sound_speed_m_s:g} m/s, a steered wave is past the critical angle")
    transmits = dataclasses.replace(acquisition.transmits, angle_rad=angle_rad, focus_m=focus_m)
    if has_ideal_delays(acquisition):  # the refracted waves stand for them, in closed form
        transmits = dataclasses.replace(transmits, element_delays_s=None)
    return dataclasses.replace(changed, transmits=transmits)
