"""The paper's losses, and three against artefacts. Images are (batch, depth, line), 0 to 1."""

from collections.abc import Sequence

import chex
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from deepformer_jax._utils.errors import InputError, convert_to_array
from deepformer_jax.core.primitives import convolve_in_reverse_mode

Images = Float[Array, "batch depth line"]

WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2
MAX_SCALES = 5
WANG_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
"""From Wang, Simoncelli and Bovik (2003). The paper's formula has none."""
PATCH_SHAPE = (15, 5)
"""In depths and lines: about four wavelengths square."""
DARKENING_TOLERANCE = 0.03
"""Of the dynamic range. A patch's mean varies this much with its speckle."""
LESION_CONTRAST = 0.02
"""Of the dynamic range, below the image's mean. Darker patches are lesions."""
REFLECTOR_CONTRAST = 0.12
"""Of the dynamic range, above the patch's mean. Few peaks of speckle reach it."""
REFLECTOR_WEIGHT = 0.25


def compute_mixed_loss(
    prediction: Images, target: Images, *, ms_ssim_weight: float, scales: int = MAX_SCALES
) -> Float[Array, ""]:
    """α · (1 − MS-SSIM) + (1 − α) · L1. A weight of 0 or 1 leaves one term alone."""
    chex.assert_equal_shape([prediction, target])
    loss = (1 - ms_ssim_weight) * jnp.mean(jnp.abs(prediction - target))
    if ms_ssim_weight:
        exponents = (1.0,) * min(scales, count_scales(min(target.shape[1:])))
        loss += ms_ssim_weight * (1 - jnp.mean(ms_ssim(prediction, target, exponents=exponents)))
    return loss


def compute_stripe_loss(prediction: Images, target: Images) -> Float[Array, ""]:
    """Return the mean square of each line's mean error. SSIM alone dims uncertain lines."""
    chex.assert_equal_shape([prediction, target])
    return jnp.mean(jnp.mean(prediction - target, axis=1) ** 2)


def compute_texture_loss(prediction: Images, target: Images) -> Float[Array, ""]:
    """Return the stripe loss of the absolute axial gradient. SSIM alone blurs uncertain lines."""
    return compute_stripe_loss(
        *(jnp.abs(jnp.diff(images, axis=1)) for images in (prediction, target))
    )


def compute_darkening_loss(
    prediction: Images, target: Images, lesion_weight: float
) -> Float[Array, ""]:
    """Return the mean square by which tissue and reflectors are too dark.

    Where the data is ambiguous, a symmetric loss would draw a lesion, turn a faint one into a cyst,
    or dim a thin interface. Dark lesions count `lesion_weight` times as much as other tissue.
    """
    chex.assert_equal_shape([prediction, target])
    deficit, patches = target - prediction, _average_patches(target)
    is_tissue = patches > jnp.mean(target, axis=(1, 2), keepdims=True) - LESION_CONTRAST
    is_reflector = target > patches + REFLECTOR_CONTRAST
    patch_loss, pixel_loss = (
        jnp.maximum(values - DARKENING_TOLERANCE, 0) ** 2
        for values in (_average_patches(deficit), deficit)
    )
    patch_loss *= jnp.where(is_tissue, 1, lesion_weight)
    return jnp.mean(patch_loss + REFLECTOR_WEIGHT * is_reflector * pixel_loss)


def _average_patches(images: Images) -> Images:
    for size in PATCH_SHAPE[::-1]:
        index = np.arange(images.shape[-1])
        is_inside = np.abs(index[:, None] - index) <= size // 2
        images = (images @ (is_inside / is_inside.sum(axis=0))).swapaxes(-1, -2)
    return images


def ignore_saturated_error(prediction: Images, target: Images) -> Images:
    """Replace `prediction` with `target` where both saturate at the same limit of [0, 1].

    Otherwise SSIM requires an output within 0.01 of zero throughout a dark image, and SGD does
    not converge.
    """
    is_saturated = ((target <= 0) & (prediction < 0)) | ((target >= 1) & (prediction > 1))
    return jnp.where(is_saturated, target, prediction)


def ms_ssim(
    a: Images, b: Images, *, exponents: Sequence[float] | None = None
) -> Float[Array, " batch"]:
    """Multi-scale SSIM: contrast and structure at every scale, times luminance at the coarsest.

    Args:
        a: (batch, depth, line) images, from 0 to 1.
        b: The images to compare them with.
        exponents: One for each scale. Default: 1 for as many scales as fit, up to five.
    """
    shapes = [getattr(images, "shape", ()) for images in (a, b)]
    if shapes[0] != shapes[1] or len(shapes[0]) != 3:
        raise InputError(f"a and b have shapes {shapes}; expected one (batch, depth, line)")
    available = count_scales(min(a.shape[1:]))
    exponents = (1.0,) * min(available, MAX_SCALES) if exponents is None else exponents
    exponents = convert_to_array("exponents", exponents, ndim=1).tolist()
    if not 1 <= len(exponents) <= available:
        raise InputError(
            f"{a.shape[1:]} pixels allow 1 to {available} scales, not {len(exponents)}"
        )
    product = jnp.ones(len(a))
    for scale, exponent in enumerate(exponents, start=1):
        luminance, structure = _compute_similarity_maps(a, b)
        term = jnp.mean(luminance * structure if scale == len(exponents) else structure, (1, 2))
        # Two negative terms must not give a positive product, and a root has no gradient at zero.
        product *= jnp.where(term > 0, jnp.where(term > 0, term, 1) ** exponent, 0)
        a, b = _downsample_by_two(a), _downsample_by_two(b)
    return product


def count_scales(side: int) -> int:
    """Return the number of pyramid levels that the window fits into, at least 1."""
    halved = -(-side // 2)
    return 1 + count_scales(halved) if halved >= WINDOW else 1


def _compute_similarity_maps(a: Images, b: Images) -> tuple[Array, Array]:
    # Centring on mid-grey keeps float32 variances accurate.
    a, b = a - 0.5, b - 0.5
    mean_a, mean_b, squares, product = map(_apply_gaussian_window, [a, b, a**2 + b**2, a * b])
    variances = squares - mean_a**2 - mean_b**2
    covariance = product - mean_a * mean_b
    mean_a, mean_b = mean_a + 0.5, mean_b + 0.5
    luminance = (2 * mean_a * mean_b + C1) / (mean_a**2 + mean_b**2 + C1)
    return luminance, (2 * covariance + C2) / (variances + C2)


def _apply_gaussian_window(images: Array) -> Array:
    """Gaussian means where the window fits. It is truncated for an image smaller than itself."""
    for _ in range(2):
        size = min(WINDOW, images.shape[-1])
        window = np.exp(-0.5 * ((np.arange(size) - (size - 1) / 2) / SIGMA) ** 2)
        images = convolve_in_reverse_mode(images, window / window.sum(), 0).swapaxes(-1, -2)
    return images


def _downsample_by_two(images: Images) -> Float[Array, "batch half_depth half_line"]:
    """2×2 means. An odd side gains a leading zero, as in pytorch-msssim."""
    batch, depths, lines = images.shape
    padded = jnp.pad(images, ((0, 0), (depths % 2, 0), (lines % 2, 0)))
    return padded.reshape(batch, -(-depths // 2), 2, -(-lines // 2), 2).mean(axis=(2, 4))
