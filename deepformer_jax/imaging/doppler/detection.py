"""Distinguishing flow from the noise and the rounding error that pass the clutter filter.

Noise is white in slow time. The filter colours it in a known way, so its lag-one autocorrelation
has a known mean and covariance, and flow is a significant deviation from that mean.
"""

import numpy as np
import scipy
from jaxtyping import Bool, Complex, Float

from deepformer_jax.imaging.doppler.ensembles import FilteredEnsemble

MIN_CHI_SQUARE = 20.0
"""With two degrees of freedom, which noise exceeds with a probability of 5·10⁻⁵."""
MIN_OBSERVATION_COUNT = 50
"""Resolution cells × (slow-time dimensions − 1) in the test's window. That detects a coherence of
about 0.45, so a short ensemble gets a wide window."""
WINDOW_SCALES = (1.0, 1.5, 2.25, 3.4)
"""Each pixel takes the first with enough cells, whose size varies over the image."""
CELL_WINDOW_WAVELENGTHS = 10
"""The width over which the size of a resolution cell is measured."""
TEST_STEP_WAVELENGTHS = 0.8
"""In depth. Closer pixels of an echo are nearly equal, and would only take time."""
MIN_POWER_OVER_MEDIAN = 10.0
"""Of incoherent flow in a power image, relative to the median at nearby depths."""

Plane = Float[np.ndarray, "depth line"]


def detect_flow(
    ensemble: FilteredEnsemble, wavelength_pixels: np.ndarray, min_window_wavelengths: float
) -> Bool[np.ndarray, "depth line"]:
    """Return the pixels about which the filtered signal is significantly unlike white noise.

    `wavelength_pixels` is the wavelength in depth steps and in line steps.
    """
    step = max(int(TEST_STEP_WAVELENGTHS * wavelength_pixels[0]), 1)
    lag_zero, lag_one = ensemble.lag_zero[::step], ensemble.lag_one[::step]
    wavelength_pixels = wavelength_pixels / [step, 1]
    dimension_count, mean, covariance = _compute_noise_moments(ensemble)
    cell_pixels = _measure_cells(
        ensemble.residual[::step], CELL_WINDOW_WAVELENGTHS * wavelength_pixels
    )
    needed_count = MIN_OBSERVATION_COUNT / (dimension_count - 1)
    smallest_window = np.maximum(
        np.quantile(cell_pixels, 0.25, axis=(1, 2)) * needed_count**0.5,
        min_window_wavelengths * wavelength_pixels,
    )
    is_flow, is_tested = np.zeros(lag_zero.shape, bool), lag_zero == 0
    for window in np.outer(WINDOW_SCALES, smallest_window):
        inside_fraction, power, product = (
            _average_in_window(plane, window)
            for plane in (np.ones(is_flow.shape), lag_zero, lag_one)
        )
        cell_count = np.maximum(inside_fraction * window.prod() / cell_pixels.prod(axis=0), 1)
        noise_power = power / mean[0]
        deviation = np.stack([product.real, product.imag]) - mean[1:, None, None] * noise_power
        distance = np.sum(np.tensordot(np.linalg.pinv(covariance), deviation, 1) * deviation, 0)
        is_significant = cell_count * distance > MIN_CHI_SQUARE * noise_power**2
        is_flow = np.where(is_tested, is_flow, is_significant)
        is_tested |= cell_count >= needed_count
        if is_tested.all():
            break
    return is_flow.repeat(step, axis=0)[: len(ensemble.lag_zero)]


def mask_power_image(power: Plane, coherence: Plane) -> Bool[np.ndarray, "depth line"]:
    """Return the pixels with detected flow, or with incoherent flow far above the noise."""
    median = np.median(power, axis=1, keepdims=True)
    # A vessel along the probe fills its depths, so half of all depths set the noise level.
    median = scipy.ndimage.median_filter(median, (len(median) // 2 | 1, 1))
    return (coherence > 0) | (power > MIN_POWER_OVER_MEDIAN * median)


def _compute_noise_moments(ensemble: FilteredEnsemble) -> tuple[int, np.ndarray, np.ndarray]:
    """Return the statistics of one pixel of white noise of unit power, after the clutter filter.

    They are its slow-time dimensions; the mean of lag zero and of lag one's real and imaginary
    components; and the covariance of those components, given lag zero. Each lag is a Hermitian form
    xᴴAx. With the filter's projector P, its mean is tr(PA), and the covariance of two is tr(PAPB).
    """
    basis, weights = np.asarray(ensemble.basis, complex), 1.0 * ensemble.frame_mask
    pair_weights = weights[1:] * weights[:-1]
    shift = scipy.sparse.diags_array(pair_weights / pair_weights.sum(), offsets=1)
    forms = [
        scipy.sparse.diags_array(weights / weights.sum()),
        (shift + shift.T) / 2,
        (shift - shift.T) / 2j,
    ]
    # P is I − basis · basisᴴ, which is expanded so that no array has frame_count² entries.
    images = np.stack([form @ basis for form in forms])
    blocks = basis.conj().T @ images
    mean = (np.array([form.trace() for form in forms]) - np.trace(blocks, axis1=1, axis2=2)).real
    covariance = (
        np.array([[(first @ second).trace() for second in forms] for first in forms])
        - 2 * np.einsum("afc,bfc->ab", images.conj(), images)
        + np.einsum("acd,bdc->ab", blocks, blocks)
    ).real
    dimension_count = int(weights.sum()) - basis.shape[1]
    return dimension_count, mean, (covariance - np.outer(mean, mean) / dimension_count)[1:, 1:]


def _measure_cells(
    iq: Complex[np.ndarray, "depth line"], window: np.ndarray
) -> Float[np.ndarray, "axis depth line"]:
    """Return the pixels per independent sample along each axis, for a Gaussian autocorrelation."""
    sizes = []
    for axis, count in enumerate(iq.shape):
        following = iq.take(np.arange(1, count + 1), axis, mode="clip")
        power = _average_in_window((np.abs(iq) ** 2 + np.abs(following) ** 2) / 2, window)
        product = np.abs(_average_in_window(following * iq.conj(), window))
        correlation = np.divide(product, power, out=np.zeros_like(power), where=power > 0)
        size = np.sqrt(-np.pi / 2 / np.log(correlation.clip(0.1, 1 - 1e-9)))
        sizes.append(size.clip(1, count))
    return np.stack(sizes)


def _average_in_window(values: np.ndarray, size: np.ndarray) -> np.ndarray:
    """`size` is rounded up to odd numbers. Pixels beyond the image are zero."""
    odd_size = 2 * np.ceil((size - 1) / 2).astype(int) + 1
    values = values.astype(np.result_type(values, float))
    return scipy.ndimage.uniform_filter(values, odd_size.tolist(), mode="constant")
