"""The quantities that can be drawn in colour over a method's image."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from deepformer_jax._utils.drawing import ColorScale, Raster
from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.sound_speed_map import MIN_CONFIDENCE, create_speed_scale
from deepformer_jax.imaging.doppler import doppler, ensembles
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.output import display
from deepformer_jax.imaging.output.flow_colors import Display, FlowColors, measure_peak_power
from deepformer_jax.imaging.output.scan_conversion import ScanConverter

DECIBEL_SCALE = display.create_decibel_scale(50)
"""The page replaces its limits."""
LEVEL_CHANGE_SCALE = display.LEVEL_CHANGE_SCALE._replace(
    colormap=("#00a0ff", "#0070ffb0", "#80808000", "#ff5000b0", "#ff2000")
)
"""Transparent where nothing changed."""
LEVEL_CHANGE = "Declutter's level change"
MAX_SIDE_PIXELS = 1024


class Layer(NamedTuple):
    """A scan-converted image, which is transparent where it is NaN."""

    values: Raster
    extent_mm: Sequence[float]
    scale: ColorScale


class OverlayInput(NamedTuple):
    views: dict[str, Any]
    """Each method's `MethodView`, by label."""
    recording: Recording
    frame: int
    options: Options


def _create_array_layers(name: str, scale: ColorScale, source: OverlayInput) -> dict[str, Layer]:
    """Show the per-pixel array `name` of each `Image` that has it."""
    layers = {
        label: view.create_layer(array, scale)
        for label, view in source.views.items()
        if (array := view.compared.image.get_arrays().get(name)) is not None
    }
    if not layers:
        raise InputError(f"no image has {name}; select the model declutter")
    return layers


def _create_speed_layers(source: OverlayInput) -> dict[str, Layer]:
    """Show the sound-speed map on the first method's pixels, except where it is undetermined."""
    if (speeds := source.recording.acquisition.sound_speed_map) is None:
        raise InputError(
            "the sound speed is uniform; select Map, whose estimate must improve the focus"
        )
    view = next(iter(source.views.values()))
    positions_m = view.compared.grid.x_m, view.compared.grid.z_m
    values = speeds.interpolate(*positions_m)
    scale = create_speed_scale(values)
    if speeds.confidence is not None:  # offset by 1, since reciprocals are interpolated
        confidence = speeds._replace(sound_speed_m_s=1 + speeds.confidence).interpolate(
            *positions_m
        )
        values[confidence - 1 < MIN_CONFIDENCE] = np.nan
    return dict.fromkeys(source.views, view.create_layer(values, scale))


def _create_flow_layers(mode: Any, source: OverlayInput) -> dict[str, Layer]:
    """Show the flow in the last ensemble that starts at or before the frame."""
    size, starts = ensembles.plan_ensembles(source.recording, ensembles.DopplerOptions())
    start = max(start for start in starts if start <= source.frame)
    layer = _estimate_flow(source.recording, start, size, source.options)[mode]
    return dict.fromkeys(source.views, layer)


@functools.lru_cache(1)
def _estimate_flow(
    recording: Recording, start: int, size: int, options: Options
) -> dict[str, Layer]:
    flow: Any = doppler(recording[start : start + size], **dict(options))[0]
    converter, layers = ScanConverter(flow.grid, MAX_SIDE_PIXELS), {}
    for mode in ("velocity", "power"):
        colors = FlowColors(Display(mode=mode), flow.nyquist_velocity_m_s, converter)
        values, mask = colors.compute_values(flow, measure_peak_power(flow))
        layers[mode] = Layer(np.where(mask, values, np.nan), converter.extent_mm, colors.scale)
    return layers


OVERLAYS: dict[str, Callable[[OverlayInput], dict[str, Layer]]] = {
    LEVEL_CHANGE: functools.partial(_create_array_layers, "level_change_db", LEVEL_CHANGE_SCALE),
    "Sound-speed map": _create_speed_layers,
    "Doppler velocity": functools.partial(_create_flow_layers, "velocity"),
    "Doppler power": functools.partial(_create_flow_layers, "power"),
}
"""Each returns a layer for the labels that it applies to."""
