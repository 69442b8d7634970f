"""Estimating the delays of a phase screen on the probe, and removing them from the samples."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.tree_util import Partial
from jaxtyping import Array, Float

from deepformer_jax._utils.errors import InputError, convert_to_array, require_type
from deepformer_jax.acquisition import Acquisition, AnyFrame, Frame, Probe, Recording
from deepformer_jax.acquisition.trace_delay import delay_traces
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.formats.common import remove_offset
from deepformer_jax.imaging.autofocus.focus_quality import (
    compute_powers,
    create_search_grid,
    normalize_frame,
)
from deepformer_jax.imaging.image_formation import form_image

MAX_DELAY_S = 1e-5
BAND_COUNT, DEPTHS_PER_BAND = 16, 12
MAX_UNFOCUSED_TRANSMITS = 16
RECIPE = Recipe(f_number=1.0, depth_averaging_wavelengths=0)
SMOOTHING_WAVELENGTHS = 3.0
"""The standard deviation of the Gaussian that smooths each gradient step along the array."""
ITERATION_COUNT, TRANSMIT_CORRECTION_COUNT = 12, 3
MIN_VALIDATION_GAIN = 1.05
"""Of the score in the depth bands that the delays were not fitted to."""

Delays = Float[np.ndarray, " element"]
Objective = Callable[[np.ndarray, Frame, np.ndarray], tuple[float, np.ndarray]]
"""From parameters, a frame and a mask of depth bands, to the loss and its gradient."""

logger = logging.getLogger(__name__)


def estimate_element_delays_s(recording: Recording) -> Delays:
    """Return how much later each element receives an echo than its position implies.

    The delays maximise the coherence of the first frame, by gradient ascent through `form_image`.
    They have no mean and no tilt, which would only move the image. They are all zero unless delays
    fitted to half of the depths also improve the other half.

    Args:
        recording: With the right sound speed, since its error would be fitted too.
    """
    require_type("recording", recording, Recording)
    transmits = recording.acquisition.transmits
    if not transmits.are_scan_lines and len(transmits) > MAX_UNFOCUSED_TRANSMITS:
        ranks = np.linspace(0, len(transmits) - 1, MAX_UNFOCUSED_TRANSMITS).round().astype(int)
        recording = recording.select(transmits=np.argsort(transmits.position_m)[ranks].tolist())
    acquisition = recording.acquisition
    basis_s = _create_basis(acquisition.probe, acquisition.wavelength_m)
    basis_s /= 2 * np.pi * acquisition.center_frequency_hz
    frame, compute_loss = normalize_frame(recording[0]), _create_objective(acquisition, basis_s)

    def fit_parameters(start: np.ndarray, samples: Frame, band_mask: np.ndarray) -> np.ndarray:
        options = {"maxiter": ITERATION_COUNT, "maxfun": 2 * ITERATION_COUNT, "ftol": 1e-3}
        return scipy.optimize.minimize(
            compute_loss, start, (samples, band_mask), "L-BFGS-B", jac=True, options=options
        ).x

    zeros, is_even = np.zeros(len(basis_s)), np.arange(BAND_COUNT) % 2 == 0
    parameters = fit_parameters(zeros, frame, is_even)
    before, after = (compute_loss(values, frame, ~is_even)[0] for values in (zeros, parameters))
    if not np.exp(before - after) > MIN_VALIDATION_GAIN:
        logger.warning("%s: no element delays improve its focus, so all are zero", recording.name)
        return zeros
    all_bands = np.ones(BAND_COUNT, bool)
    if transmits.kind != "single-element":
        return basis_s @ fit_parameters(parameters, frame, all_bands)
    # `form_image` delays only the receive path, so the transmits are corrected between fits.
    for _ in range(TRANSMIT_CORRECTION_COUNT):
        corrected = remove_element_delays(frame, acquisition, basis_s @ parameters)
        parameters = parameters + fit_parameters(zeros, corrected, all_bands)
    return basis_s @ parameters


def _create_basis(probe: Probe, wavelength_m: float) -> Float[np.ndarray, "element element"]:
    """Return a map from parameters to phases. Smooth screens converge first, avoiding wraps."""
    arc_m = probe.compute_arc_m(probe.element_x_m)
    kernel = np.exp(-(((arc_m[:, None] - arc_m) / (SMOOTHING_WAVELENGTHS * wavelength_m)) ** 2) / 2)
    kernel += np.eye(len(arc_m)) / 2
    # The first step has a norm of 1, and must not change a phase by more than a radian.
    kernel /= np.linalg.norm(kernel, axis=1).max()
    trend = np.stack([np.ones_like(arc_m), arc_m / np.ptp(arc_m)], axis=1)
    return kernel - trend @ np.linalg.lstsq(trend, kernel)[0]


def _create_objective(acquisition: Acquisition, basis_s: np.ndarray) -> Objective:
    grid = create_search_grid(acquisition, BAND_COUNT * DEPTHS_PER_BAND)

    @jax.jit
    @jax.value_and_grad
    def compute_loss(parameters: Array, samples: Array, band_mask: Array) -> Array:
        powers = form_image(
            samples,
            acquisition,
            method=Partial(compute_powers),
            grid=grid,
            recipe=RECIPE,
            element_delays_s=jnp.matmul(basis_s, parameters, precision="highest"),
        )
        coherent, total, channel_count = jnp.unstack(powers, axis=-1)
        coherence = coherent / (total + jax.lax.stop_gradient(1e-4 * total.max()) + 1e-18)
        # Under one wave, only a point's peak depends on the focus. The cube makes it dominate.
        scores = (channel_count**2 * coherence**3).reshape(BAND_COUNT, -1).mean(axis=1)
        return -jnp.log(jnp.sum(scores * band_mask) + 1e-12)

    def evaluate_loss(*arguments: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = compute_loss(*arguments)
        return float(loss), np.asarray(gradient, float)

    return evaluate_loss


def remove_element_delays(
    frame: AnyFrame, acquisition: Acquisition, element_delays_s: Any
) -> Frame:
    """Return `frame` with each trace advanced by the delay of its receiving element.

    A single-element transmit is also advanced by the delay of the element that fired.

    Args:
        frame: (transmit, channel, sample) RF or IQ samples.
        acquisition: How they were recorded.
        element_delays_s: How much later each element receives an echo.
    """
    require_type("acquisition", acquisition, Acquisition)
    acquisition.check_frame(frame)
    delays_s = convert_element_delays(element_delays_s, acquisition.probe)
    advances_s, transmits = delays_s[acquisition.channel_element], acquisition.transmits
    if transmits.kind == "single-element":
        distances_m = np.abs(transmits.origin_x_m[:, None] - acquisition.probe.element_x_m)
        advances_s += delays_s[distances_m.argmin(axis=1), None]

    is_iq = acquisition.is_iq
    result = np.empty(frame.shape, np.complex64 if is_iq else np.float32)
    for index, traces in enumerate(np.asarray(frame)):
        # An RF offset is restored unchanged. In IQ, zero frequency is within the echoes' band.
        echoes = traces if is_iq else remove_offset(traces)
        result[index] = delay_traces(echoes, -advances_s[index], acquisition) + (traces - echoes)
    return result


def convert_element_delays(element_delays_s: Any, probe: Probe) -> Delays:
    """Return the delays as an array, or raise `InputError` if they do not suit `probe`."""
    delays_s = convert_to_array("element_delays_s", element_delays_s, ndim=1)
    if len(delays_s) != (count := len(probe.element_x_m)):
        raise InputError(f"element_delays_s has {len(delays_s)} numbers for {count} elements")
    if not (largest_s := np.abs(delays_s).max()) < MAX_DELAY_S:
        raise InputError(f"element_delays_s reaches {largest_s:g}; units must be SI")
    return delays_s
