"""Between linear envelopes and brightness on a logarithmic scale."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Real

Level = Real[ArrayLike, ""]


@jax.jit
def to_bmode(
    envelope: Float[ArrayLike, "*shape"], reference: Level, dynamic_range_db: Level
) -> Float[Array, "*shape"]:
    """Return 1 at `reference` and above, and 0 at `dynamic_range_db` below it and under."""
    below_black = 0.5 * 10 ** (dynamic_range_db / -20)  # keeps the logarithm's gradient finite
    ratio = jnp.maximum(jnp.asarray(envelope) / reference, below_black)
    return jnp.clip(1 + 20 * jnp.log10(ratio) / dynamic_range_db, 0, 1)


@jax.jit
def to_envelope(
    bmode: Float[ArrayLike, "*shape"], reference: Level, dynamic_range_db: Level
) -> Float[Array, "*shape"]:
    """Invert `to_bmode`, extrapolating beyond 0 and 1."""
    return jnp.asarray(reference) * 10 ** ((jnp.asarray(bmode) - 1) * dynamic_range_db / 20)
