"""`form_image`: one frame to one image, as a pure function."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from deepformer_jax._utils.errors import InputError, convert_to_array, require_type
from deepformer_jax.acquisition import Acquisition, AnyFrame
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.acquisition.refraction import change_sound_speed, refract_waves
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core import display
from deepformer_jax.core.beamformers.method import Beamformer
from deepformer_jax.core.delays.apodization import Window
from deepformer_jax.core.delays.geometry import Elements, Propagation
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.delays.travel_times import trace_medium
from deepformer_jax.core.execution import execute_on_any_platform
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.imaging.options import ModelSource, Options
from deepformer_jax.imaging.pipeline import create_pipeline


def form_image(
    frame: AnyFrame,
    acquisition: Acquisition,
    *,
    method: Beamformer | ModelSource = "das",
    grid: Grid | PixelGrid | None = None,
    apodization: str | Window = "rectangular",
    sound_speed_m_s: Any = None,
    element_positions_m: Any = None,
    element_delays_s: Any = None,
    recipe: Recipe | None = None,
    mask_faulty_channels: bool = True,
) -> Array:
    """Return the (depth, line) image of one frame: complex baseband, unless `method` is real.

    `jit`, `vmap`, `grad` and `jvp` work in `frame`, `sound_speed_m_s`, `element_positions_m` and
    `element_delays_s`. Those three change the delays alone: the grid, the apertures and the
    transmits' weights stay those of `acquisition`.

    Args:
        frame: (transmit, channel, sample) RF or IQ samples.
        acquisition: How they were recorded.
        method: `das`, `rdas`, `dmas`, `mv`, `cf`, `slsc`, a function of `DelayedChannels`, or a
            model, its name or its path. A model that does not support all transmits uses the
            sub-sampling of its training.
        grid: The pixels. Default: a line for each focused transmit, or else for each element.
        apodization: `rectangular`, `hann`, `tukey`, or a function from an element's offset within
            the receive aperture, −1 to 1, to its weight.
        sound_speed_m_s: A number or a `SoundSpeedMap`. Firing times are kept, so transmits refract.
        element_positions_m: (element, 2) x and z of the elements, on receive.
        element_delays_s: How much later each element receives an echo, as behind a phase screen.
        recipe: The f-number, MV's settings and the default grid's.
        mask_faulty_channels: Whether to leave out dead, noisy and saturated channels.
    """
    options = Options(
        method=method,
        grid=grid,
        apodization=apodization,
        recipe=recipe,
        mask_faulty_channels=mask_faulty_channels,
    )
    pipeline = create_pipeline(acquisition, options, Subsampling())
    if pipeline.find_mismatches():  # only then may a model skip transmits or add lines
        pipeline = create_pipeline(acquisition, options)
    if mismatches := pipeline.find_mismatches():
        raise InputError(f"the model does not support this acquisition: {'; '.join(mismatches)}")
    changes = (sound_speed_m_s, element_positions_m, element_delays_s)
    if any(change is not None for change in changes):
        propagation = _change_propagation(pipeline.plan, *changes)
        pipeline = dataclasses.replace(pipeline, propagation=propagation)
    executor = execute_on_any_platform
    data = pipeline.prepare_frame(frame, executor)
    if not pipeline.method.is_learned:
        return pipeline.beamform(data, executor=executor)
    peak = pipeline.measure_levels(data, executor).reference
    # The derivative of 1 / peak squares the samples' units, so the model gets a peak of 1.
    scale = jax.lax.stop_gradient(jnp.where(peak > 0, peak, 1))
    data = dataclasses.replace(data, samples=data.samples * (1 / scale))
    return scale * pipeline.beamform(data, jnp.where(peak > 0, peak / scale, 1), executor)


def _change_propagation(plan: Plan, speed_m_s: Any, positions_m: Any, delays_s: Any) -> Propagation:
    elements, waves, nominal_m_s, excess = plan.geometry.propagation
    count = len(plan.acquisition.probe.element_x_m)
    if positions_m is not None:
        positions_m = _convert_argument("element_positions_m", positions_m, (count, 2), 1.0)
        elements = Elements(positions_m[:, 0], positions_m[:, 1], elements.delay_s)
    if delays_s is not None:
        delays_s = _convert_argument("element_delays_s", delays_s, (count,), 1e-3)
        elements = elements._replace(delay_s=delays_s)
    if isinstance(speed_m_s, SoundSpeedMap):
        is_traced = any(isinstance(leaf, jax.core.Tracer) for leaf in speed_m_s)
        excess = trace_medium(plan.acquisition, speed_m_s if is_traced else speed_m_s.validate())
    if speed_m_s is None or isinstance(speed_m_s, SoundSpeedMap):
        return Propagation(elements, waves, nominal_m_s, excess)
    traced_m_s = _convert_argument("sound_speed_m_s", speed_m_s, (), np.inf)
    if not isinstance(speed_m_s, jax.core.Tracer):
        change_sound_speed(plan.acquisition, float(speed_m_s))  # refuses an impossible speed
    angle_rad, focus_m = refract_waves(plan.acquisition, traced_m_s)
    return Propagation(elements, waves._replace(angle_rad=angle_rad, focus_m=focus_m), traced_m_s)


def _convert_argument(name: str, value: Any, shape: tuple[int, ...], limit: float) -> Array:
    """A traced value has a shape to check, but no number."""
    is_traced = isinstance(value, jax.core.Tracer)
    array = value if is_traced else convert_to_array(name, value, ndim=len(shape))
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; expected {shape}")
    if not (is_traced or np.abs(array).max() < limit):
        raise InputError(f"{name} reaches {np.abs(array).max():g}; units must be SI")
    return jnp.asarray(array, float)


def to_bmode(image: Any, reference_level: Any, dynamic_range_db: Any = 50.0) -> Array:
    """Return the brightness of an image, from 0 to 1 on a logarithmic scale.

    Args:
        image: An envelope, or the IQ that `form_image` returns.
        reference_level: The envelope that is shown as white.
        dynamic_range_db: From white to black.
    """
    require_type("image", image, np.ndarray, jax.Array)
    for name, value in (
        ("reference_level", reference_level),
        ("dynamic_range_db", dynamic_range_db),
    ):
        if not (isinstance(value, jax.core.Tracer) or convert_to_array(name, value, ndim=0) > 0):
            raise InputError(f"{name} is {value}; expected a positive number")
    return display.to_bmode(jnp.abs(image) * 1.0, reference_level, dynamic_range_db)
