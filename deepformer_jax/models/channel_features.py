"""The default features: delayed, log-compressed I and Q of each channel."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from deepformer_jax.core.beamformers.line_blocks import beamform
from deepformer_jax.core.delays.delayed_channels import DelayedChannels
from deepformer_jax.core.delays.geometry import STATIC
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.display import Level
from deepformer_jax.core.execution import Executor
from deepformer_jax.core.primitives import compute_power
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.models.spec import ModelSpec

WINDOW_SUM = 16.0
"""Keeps the features near 1, well above the epsilon of batch normalisation."""


class LineFeatures(NamedTuple):
    """In half precision, so that many frames fit in memory. Lines not in `lines` are zero."""

    features: Float[Any, "depth line *frame feature"]
    lines: Int[np.ndarray, " line"]

    def crop(self, depths: slice, lines: range) -> Float[Any, "rows columns feature"]:
        if self.lines[-1] < len(self.lines) >= lines.stop:  # no line is skipped, so no copy
            return self.features[depths, lines.start : lines.stop]
        nearest = np.searchsorted(self.lines, lines).clip(max=len(self.lines) - 1)
        is_held = (self.lines[nearest] == lines)[None, :, None]
        return self.features.__array_namespace__().where(is_held, self.features[depths, nearest], 0)


def count_values(spec: ModelSpec) -> int:
    """Return how many complex64 values take the memory of a pixel's features."""
    return -(-spec.channels // 2)


def compute_features(
    spec: ModelSpec, plan: Plan, data: ChannelData, reference: Level, executor: Executor
) -> LineFeatures:
    """Return the features that `spec.config.features` names."""
    is_zero_filled = spec.config.features == "zero-filled"
    compressor = _Compressor(reference, spec.recipe.dynamic_range_db, spec.channels, is_zero_filled)
    geometry = (plan.keep_own_lines() if is_zero_filled else plan).geometry
    features = beamform(compressor, data, geometry, executor)
    return LineFeatures(
        features, plan.own_lines if is_zero_filled else np.arange(features.shape[1])
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Compressor:
    reference: Any
    dynamic_range_db: float = field(metadata=STATIC)
    channel_count: int = field(metadata=STATIC)
    keeps_phase: bool = field(metadata=STATIC)
    """Whether the channels keep their phase, from which the network interpolates skipped lines."""

    def __call__(self, channels: DelayedChannels) -> Float[Array, "depth line feature"]:
        """Put each pixel's amplitude on the B-mode's logarithmic scale, and apodise its channels.

        The window is the triangle that sub-array averaging gives, and its sum is the same at every
        depth. Without it, the network would have to learn another sum for each size of aperture.
        """
        mask = jnp.moveaxis(channels.mask, 0, -1)
        values = jnp.where(mask, jnp.moveaxis(channels.values, 0, -1), 0) * (1 / self.reference)
        rank = jnp.cumsum(mask, axis=-1, dtype=jnp.float32)
        count = jnp.maximum(rank[..., -1:], 1)
        window = jnp.minimum(rank, count + 1 - rank) * WINDOW_SUM / jnp.floor((count + 1) ** 2 / 4)
        rms = jnp.sqrt(compute_power(values).sum(axis=-1, keepdims=True) / count + 1e-18)
        gain = self._compress(rms) / rms
        if self.keeps_phase:
            values *= gain
        else:
            # The mean is compressed alone and made real, so that DAS's B-mode is a linear sum.
            mean = (values * window).sum(axis=-1, keepdims=True) / WINDOW_SUM
            amplitude = jnp.sqrt(compute_power(mean) + 1e-18)
            rotation = jnp.conj(mean) / amplitude
            values = mask * ((values - mean) * (rotation * gain) + self._compress(amplitude))
        values = jnp.pad(
            values * window, ((0, 0), (0, 0), (0, self.channel_count - values.shape[-1]))
        )

        # Each line's own element goes in the middle. The bias breaks a tie between two.
        own = jnp.abs(channels.offset_m[:, 0] + 2e-3 * channels.wavelength_m).argmin(axis=0)
        order = own[:, None] + jnp.arange(self.channel_count)[None] - self.channel_count // 2
        values = jnp.take_along_axis(values, order[None] % self.channel_count, axis=-1)
        components = jnp.stack([values.real, values.imag], axis=-1)
        return components.reshape(*values.shape[:2], -1).astype(jnp.float16)

    def _compress(self, amplitude: Array) -> Array:
        black = 10 ** (-self.dynamic_range_db / 20)
        return jnp.log1p(amplitude / black) / jnp.log1p(1 / black)
