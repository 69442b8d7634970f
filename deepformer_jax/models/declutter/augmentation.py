"""Random changes to training crops, so that the network cannot memorise a subject."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from deepformer_jax.models.declutter.features import SUBAPERTURE_COUNT, join_planes, split_planes
from deepformer_jax.models.declutter.mirroring import mirror_features

Batch = Float[Array, "batch depth feature line"]

MAX_PHASE_RAD = 0.45
"""The RMS of each mode of the added aberration."""
GEOMETRY_JITTER = 0.1


def augment_features(features: Batch, key: Array) -> tuple[Batch, Bool[Array, "batch 1 1"]]:
    """Return `features` with more aberration and blurred geometry, and which are mirrored."""
    keys, batch_size = jax.random.split(key, 4), len(features)
    is_mirrored = jax.random.bernoulli(keys[0], shape=(batch_size, 1, 1))
    features = jnp.where(is_mirrored[..., None], mirror_features(features), features)
    matrix, incoherent, fractions, edges, scalars = split_planes(features)

    def draw_jitter(key: Array, planes: Array) -> Array:
        return GEOMETRY_JITTER * jax.random.normal(key, (len(planes), batch_size, 1, 1))

    # The same phase screen applies on transmit and on receive.
    screen = _draw_screen(keys[1], batch_size)
    features = join_planes(
        matrix * (screen[:, None] * screen[None]),
        incoherent,
        fractions * (1 + draw_jitter(keys[2], fractions)),
        edges,
        scalars + draw_jitter(keys[3], scalars),
    )
    return features, is_mirrored


def _draw_screen(key: Array, batch_size: int) -> Array:
    """Draw a phase for each sub-aperture, without the tilt that would displace the image."""
    level_key, mode_key = jax.random.split(key)
    position = np.linspace(-1, 1, SUBAPERTURE_COUNT)
    window = np.cos(position * np.pi / 2.3)[:, None]
    modes = np.linalg.qr(window * np.vander(position, 5, increasing=True))[0][:, 2:] / window
    modes = np.clip(modes * np.linalg.norm(window), -2, 2) * [1, 0.7, 0.5]
    level = jax.random.uniform(level_key, (1, batch_size), minval=-1).clip(0) * MAX_PHASE_RAD
    phase = modes @ (level * jax.random.normal(mode_key, (modes.shape[1], batch_size)))
    return jnp.exp(1j * phase)[..., None, None]
