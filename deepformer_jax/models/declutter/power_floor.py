"""A lower bound on the image's local power, which the learnt weights cannot override.

The network's gain follows coherence, a ratio, which the side lobes of a bright reflector lower
although the speckle beneath them is real. The products of different transmits' echoes are additive
instead: uncorrelated interference does not change their mean.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jaxtyping import Array, Complex, Float

from deepformer_jax.core.delays.focusing import count_neighbours
from deepformer_jax.core.delays.geometry import STATIC
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.primitives import compute_power, scale_complex
from deepformer_jax.models.declutter.features import FRACTION_SCALE, WHITE, split_planes
from deepformer_jax.models.declutter.local_window import TINY_POWER, LocalWindow

WINDOW_RADIUS = 2.5
"""In standard deviations."""
FLOOR_FRACTION = 0.9
"""The network's power in plain speckle, relative to retrospective DAS, whose beam is wider."""
CHANCE_AGREEMENT = 0.3
"""The standard deviation of the relative cross power of independent noise, over the window's 15
resolution cells. The floor is zero up to this, and follows the cross power from twice this."""
EDGE_WAVE_FRACTIONS = (0.25, 0.5)
"""The floor rises to cover all echoes as the outermost sub-apertures' fraction of the transmit
field crosses this range."""
MIN_CORRELATION = 1e-3
"""Keeps the gradient finite where the network's image is black."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PowerFloor:
    """Raises an image's local power to what the data shows to be echoes."""

    window: LocalWindow
    transmit_count: int = field(metadata=STATIC)
    """The most transmits that contribute to a pixel."""

    @classmethod
    def from_plan(cls, plan: Plan) -> "PowerFloor":
        return cls(LocalWindow.from_plan(plan, WINDOW_RADIUS), count_neighbours(plan.geometry))

    def apply(
        self,
        image: Complex[Array, "depth line"],
        retrospective: Complex[Array, "depth line"],
        features: Float[Array, "depth feature line"],
    ) -> Complex[Array, "depth line"]:
        """Add to `image` the least fraction of `retrospective` that reaches the floor.

        Unlike a gain, this restores the speckle's texture too. Levels are relative to white.
        """
        _, incoherent, fractions, *_ = split_planes(features[None])
        power, count = compute_power(retrospective), self.transmit_count
        # Of the count² products that make up `power`, count are a transmit's with itself.
        cross_power = power - (incoherent[0, 0] / WHITE) ** 2
        cross_power *= count / (count - 1) if count > 1 else 0
        # The network attenuates the outermost sub-apertures whatever the echoes are. At the edge of
        # an unfocused wave, they hold the whole transmit field.
        low, high = EDGE_WAVE_FRACTIONS
        outer_fraction = (fractions[0, 0] + fractions[-1, 0]) / FRACTION_SCALE
        edge_power = power * jnp.clip((outer_fraction - low) / (high - low), 0, 1)
        product = image.real * retrospective.real + image.imag * retrospective.imag
        planes = jnp.stack([power, cross_power, edge_power, compute_power(image), product])
        planes = self.window.average(planes)
        cross, edge, actual, correlation = jnp.unstack(planes[1:] / (planes[:1] + TINY_POWER))
        cross = jnp.minimum(cross, 2 * (cross - CHANCE_AGREEMENT))
        deficit = jnp.maximum(jnp.maximum(FLOOR_FRACTION * jnp.minimum(cross, 1), edge) - actual, 0)
        correlation = jnp.maximum(correlation, MIN_CORRELATION)
        # The positive root of weight² + 2 · correlation · weight = deficit.
        weight = deficit / (correlation + jnp.sqrt(correlation**2 + deficit))
        return image + scale_complex(retrospective, weight)
