"""The inputs of the stored PyTorch outputs. RandomState's stream never changes."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.ndimage

from deepformer_jax.core.losses import WANG_EXPONENTS
from deepformer_jax.models.quicknat.network import QuickNAT

PYTORCH_OUTPUTS = Path(__file__).with_name("pytorch.npz")
MS_SSIM_CASES = [((176, 192), WANG_EXPONENTS), ((161, 203), WANG_EXPONENTS), ((200, 170), None)]
GRADIENT_STRIDE = 11
"""One value in this many of a gradient with respect to images is stored."""


def create_image_pair(shape):
    rng = np.random.RandomState(0)
    smooth = scipy.ndimage.gaussian_filter(rng.normal(size=(2, *shape)), (0, 3, 3))
    return (0.5 + smooth + 0.05 * rng.normal(size=(2, 2, *shape))).clip(0, 1).astype(np.float32)


def get_variable_shapes(network, feature_count):
    features = jnp.zeros((1, 16, 16, feature_count), np.float32)
    return jax.eval_shape(lambda: network.init(jax.random.key(0), features, train=False))


def create_quicknat_case():
    """A network, random variables, features of odd size, and the cotangent of its output."""
    rng = np.random.RandomState(0)

    def draw_variable(path, leaf):
        bounds = {"scale": (0.5, 1.5), "var": (0.5, 1.5), "slope": (0.1, 0.4)}.get(path[-1].key)
        limit = np.sqrt(3 / np.prod(leaf.shape[:-1])) if leaf.ndim > 1 else 0.3
        return np.asarray(rng.uniform(*bounds or (-limit, limit), leaf.shape), np.float32)

    network = QuickNAT(filters=5, dropout=0.0)
    variables = jax.tree.map_with_path(draw_variable, get_variable_shapes(network, 6))
    features = rng.normal(size=(3, 45, 35, 6)).astype(np.float32)
    return network, variables, features, rng.normal(size=features.shape[:3])
