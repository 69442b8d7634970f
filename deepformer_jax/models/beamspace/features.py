"""From delayed channels to the beamspace network: a block at a time, or whole for training."""

import functools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Complex, Float

from deepformer_jax.core.beamformers.line_blocks import map_line_groups
from deepformer_jax.core.compilation import jit_with_cache
from deepformer_jax.core.delays.delayed_channels import delay_block
from deepformer_jax.core.delays.geometry import STATIC, Geometry, Rays
from deepformer_jax.core.execution import Job
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.models.architecture import NetworkInput, Variables
from deepformer_jax.models.beamspace import geometry_features
from deepformer_jax.models.beamspace.geometry_features import NEIGHBOR_COUNT, OWN_NEIGHBOR
from deepformer_jax.models.beamspace.network import GAIN_HALF_WIDTH, BeamspaceNetwork, Echoes, Lines
from deepformer_jax.models.beamspace.virtual_array import Aperture, Pooling, count_elements

GEOMETRY_FEATURE_COUNT = geometry_features.FEATURE_COUNT + 2
MIN_GAIN_LINES = 32
"""In a block of the last stage, which also computes the lines on either side."""


class Crop(NamedTuple):
    """`Echoes` in half precision, so that many frames fit in memory."""

    components: Float[ArrayLike, "*batch 2 element neighbour line depth"]
    scale: Float[ArrayLike, "*batch line depth"]
    channels: Float[ArrayLike, "*batch line depth"]
    geometry: Float[ArrayLike, "*batch feature line depth"]
    window: Float[ArrayLike, "*batch tap"]

    def crop(self, depths: slice, lines: range) -> "Crop":
        *images, window = (np.asarray(array) for array in self)
        return Crop._make([*(i[..., lines.start : lines.stop, depths] for i in images), window])

    def decode_batch(self) -> Echoes:
        components, geometry = (
            jnp.moveaxis(x, 0, -3).astype(jnp.float32) for x in (self.components, self.geometry)
        )
        elements = jax.lax.complex(*components * jnp.expand_dims(self.scale, (0, 1, 2)))
        return Echoes(elements, jnp.asarray(self.channels), geometry)


def create_blank_crop(subarray_fraction: float) -> Crop:
    components = np.zeros((2, count_elements(subarray_fraction), NEIGHBOR_COUNT, 1, 1))
    pixel = np.zeros((1, 1))
    return Crop(components, pixel, pixel, np.zeros((GEOMETRY_FEATURE_COUNT, 1, 1)), np.ones(1))


def extract_frame(frame: NetworkInput, subarray_fraction: float, max_half_width: int) -> Crop:
    """Return a whole frame. Its window is padded to the `max_half_width` of all in a batch."""
    geometry = frame.plan.geometry
    fields = jax.device_get(_map_echoes(Partial(_encode_echoes), frame, subarray_fraction))
    # With depth slowest in memory, a crop of a frame that overflowed to disk is one short read.
    images = [np.asfortranarray(np.moveaxis(array, 0, -2)) for array in fields]
    return Crop._make([*images, _create_window(geometry.depth_half_width, max_half_width)])


def apply_network(
    network: BeamspaceNetwork, variables: Variables, frame: NetworkInput
) -> Complex[Array, "depth line *frame"]:
    half_width = frame.plan.geometry.depth_half_width
    stage = _LineStage(network, variables, _create_window(half_width, half_width)[None])
    fields = _map_echoes(stage, frame, network.subarray_fraction)
    line_count, _, depth_count = fields[0].shape
    function, size = (
        Partial(_apply_gain, stage, frame.reference, fields),
        network.width * depth_count,
    )
    lines = frame.executor(Job(function, line_count, size, MIN_GAIN_LINES))
    return _arrange_image(lines, frame.data.frame_shape)


class _BlockGeometry(NamedTuple):
    pooling: Pooling
    features: Float[Array, "feature 1 line depth"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _GeometryStage:
    """Finds how a block's channels are pooled, and describes its geometry."""

    scan: geometry_features.ScanConstants
    subarray_fraction: float = field(metadata=STATIC)

    def __call__(self, data: ChannelData, geometry: Geometry, rays: Rays) -> _BlockGeometry:
        channels = delay_block(data, geometry, rays).channels
        pooling = Pooling.from_mask(channels.mask.mT, self.subarray_fraction)
        offset_m = pooling.pool_channels(channels.offset_m.mT)[:, None]

        # The aperture as seen from the pixel. The array's ends make it narrow and asymmetric.
        aperture = Aperture(*(size[None] for size in pooling.aperture))
        triangle = aperture.create_triangle(len(offset_m))
        center_m = jnp.sum(triangle * offset_m, axis=0)
        spread_m = jnp.sqrt(jnp.sum(triangle * (offset_m - center_m[None]) ** 2, axis=0))
        sample_m = geometry.nominal.sound_speed_m_s / geometry.sampling_frequency_hz
        distance_m = rays.depth_m[None] + 5 * spread_m + sample_m
        angles = jax.lax.stop_gradient(jnp.stack([5 * center_m, 10 * spread_m]) / distance_m[None])
        features = geometry_features.compute_geometry_features(geometry, rays, self.scan)
        return _BlockGeometry(pooling, jnp.concatenate([features[:, None], angles]))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _LineStage:
    network: BeamspaceNetwork = field(metadata=STATIC)
    variables: Any
    window: Any

    def __call__(self, echoes: Echoes) -> tuple[Array, ...]:
        window = jnp.repeat(self.window, len(echoes.channels), axis=0)
        lines: Any = self.network.apply(self.variables, echoes, window, method="beamform_lines")
        return lines.iq, lines.features, lines.geometry[:, :1]  # which a batch's frames share


def _map_echoes(function: Any, frame: NetworkInput, subarray_fraction: float) -> tuple[Array, ...]:
    """Return the arrays of `function(Echoes)` for all lines, which become the first axis."""
    geometry, scan = frame.plan.geometry, geometry_features.get_scan_constants(frame.plan)
    return map_line_groups(
        Partial(_apply_to_echoes, function, frame.reference),
        frame.data,
        geometry,
        geometry.line_groups,
        frame.executor,
        values_per_frame=geometry.channel_count,
        precompute=_GeometryStage(scan, subarray_fraction),
    )


def _apply_to_echoes(
    function: Any,
    reference: Any,
    data: ChannelData,
    geometry: Geometry,
    rays: Rays,
    block: _BlockGeometry,
) -> tuple[Array, ...]:
    pooling = block.pooling._replace(scale=block.pooling.scale * (1 / reference))
    elements = delay_block(data, geometry, rays, pooling.pool_channels).transmit_values
    elements = jnp.moveaxis(elements if data.frame_shape else elements[:, None], 2, 0)
    channels = jnp.broadcast_to(pooling.aperture.channels, elements.shape[2:])
    features = jnp.broadcast_to(block.features, (len(block.features), *channels.shape))
    results = function(Echoes(elements, channels, features))
    return tuple(jnp.moveaxis(array, -2, 0) for array in results)


def _apply_gain(
    stage: _LineStage, reference: Any, fields: tuple[Array, ...], indices: Array
) -> Complex[Array, "line frame depth"]:
    """Return the image's lines at consecutive `indices`."""
    count = min(len(indices) + 2 * GAIN_HALF_WIDTH, len(fields[0]))
    start = jnp.clip(indices[0] - GAIN_HALF_WIDTH, 0, len(fields[0]) - count)
    iq, features, geometry = (
        jnp.moveaxis(jax.lax.dynamic_slice_in_dim(array, start, count), 0, -2) for array in fields
    )

    def apply_to_frame(index: Array) -> Any:
        lines = Lines(iq[index][None], features[:, index][:, None], geometry)
        return stage.network.apply(stage.variables, lines, stage.window, method="apply_gain")

    images = jax.lax.map(apply_to_frame, jnp.arange(len(iq)))
    return images[:, 0, indices - start].swapaxes(0, 1) * reference


@functools.partial(jit_with_cache, static_argnames=("frame_shape",))
def _arrange_image(lines: Array, frame_shape: tuple[int, ...]) -> Array:
    return jnp.moveaxis(lines, -1, 0).reshape(lines.shape[-1], len(lines), *frame_shape)


def _encode_echoes(echoes: Echoes) -> tuple[Array, ...]:
    components = jnp.stack([echoes.elements.real, echoes.elements.imag])[..., 0, :, :]
    if components.shape[2] == 1:
        components *= np.eye(NEIGHBOR_COUNT)[OWN_NEIGHBOR].reshape(1, 1, -1, 1, 1)
    scale = jnp.abs(components).max(axis=(0, 1, 2)) + 1e-30
    components = (components / scale[None, None, None]).astype(jnp.float16)
    return components, scale, echoes.channels[0], echoes.geometry[:, 0].astype(jnp.float16)


def _create_window(half_width: int, padded_half_width: int) -> Float[np.ndarray, " tap"]:
    boxcar = np.full(2 * half_width + 1, 1 / (2 * half_width + 1), np.float32)
    return np.pad(boxcar, max(padded_half_width - half_width, 0))
