"""Fitting a model of the delays to a frame's phase errors, as far as held-out channels agree."""

from typing import NamedTuple, Protocol

import numpy as np
import scipy
from jaxtyping import Float

from deepformer_jax._utils.progress import Progress
from deepformer_jax.core.delays.geometry import Propagation
from deepformer_jax.imaging.autofocus.phase_errors import PerRay, PhaseErrors, PhaseMeter

MIN_LOOK_COUNT = 1.6
"""From one direction, any phases give some speckle, and held-out channels cannot tell which."""
STAGE_STEPS = (5, 4, 4, 4, 4)
"""The prior is adapted to the estimate between stages. One that gains nothing is the last."""
MIN_STAGE_GAIN = 0.002
MIN_GAIN, MIN_STANDARD_ERRORS = 0.02, 3.0
"""Of the held-out score, for the fit to be used."""
MAX_SEARCH_STEPS, MIN_SEARCH_GAIN = 5, 0.08
MOMENTUM = 0.6
CURVATURE, MIN_CURVATURE = 1.5, 0.1
"""The Hessian's weight for a patch, relative to its coherent area and to the largest."""

Parameters = Float[np.ndarray, " parameter"]
Square = Float[np.ndarray, "parameter parameter"]


class DelayModel(Protocol):
    jacobian: scipy.sparse.csr_array
    """From the parameters to the phase of each (patch, element) ray."""
    search_steps: list[Parameters]
    """The fit starts from a multiple of one, since it converges only from within a cycle."""

    def compute_covariance(self, estimate: Parameters | None) -> Square:
        """Return the prior, which may adapt to the `estimate` so far."""
        ...

    def create_propagation(self, parameters: Parameters) -> Propagation: ...


class Fit(NamedTuple):
    parameters: Parameters
    resolution: Square
    """From true parameters to their expected estimate."""


def fit_delays(meter: PhaseMeter, model: DelayModel, progress: Progress) -> Fit | None:
    """Take Gauss-Newton steps with momentum. Return None unless they improve held-out channels."""
    if not meter.has_enough_transmits:
        return None
    first = meter.measure(model.create_propagation(np.zeros(model.jacobian.shape[1])))
    parameters, current = _search_start(meter, model, first)
    system = _NormalEquations(meter, model.jacobian, current)
    best, best_parameters, step_index = current, parameters, 0
    for stage, step_count in enumerate(STAGE_STEPS):
        system.set_covariance(model.compute_covariance(parameters if stage else None))
        start_score, velocity = best.score, 0.0
        for _ in range(step_count):
            progress("Autofocus", step_index, sum(STAGE_STEPS), "")
            velocity = MOMENTUM * velocity + system.solve_step(current.errors, parameters)
            parameters, step_index = parameters + velocity, step_index + 1
            current = meter.measure(model.create_propagation(parameters))
            if current.score > best.score:
                best, best_parameters = current, parameters
        if not best.score > (1 + MIN_STAGE_GAIN) * start_score:
            break
    progress("Autofocus", step_index, step_index, "")
    if not _is_improvement(first, best):
        return None
    errors = meter.measure(model.create_propagation(best_parameters), holds_out=False).errors
    step = system.solve_step(errors, best_parameters)
    return Fit(best_parameters + step, system.compute_resolution())


def _search_start(
    meter: PhaseMeter, model: DelayModel, first: PhaseErrors
) -> tuple[Parameters, PhaseErrors]:
    """Return the best multiple of a search step if it is clearly better than zeros."""
    zeros = np.zeros(model.jacobian.shape[1])
    for step in model.search_steps:
        parameters, best = zeros, first
        for _ in range(MAX_SEARCH_STEPS):
            candidate = meter.measure(model.create_propagation(parameters + step))
            if not candidate.score > best.score:
                break
            parameters, best = parameters + step, candidate
        if best.score > (1 + MIN_SEARCH_GAIN) * first.score:
            return parameters, best
    return zeros, first


def _is_improvement(before: PhaseErrors, after: PhaseErrors) -> bool:
    gains = after.scores - before.scores
    standard_error = gains.std() / np.sqrt(len(gains))
    min_gain = max(MIN_GAIN * before.score, MIN_STANDARD_ERRORS * standard_error)
    # Between wires there are only artefacts to focus, so the bright tiles must gain as well.
    powers = before.powers + after.powers
    has_bright_gain = powers @ gains > MIN_GAIN * np.abs(powers @ before.scores)
    return bool(gains.mean() > min_gain and has_bright_gain and after.look_count > MIN_LOOK_COUNT)


class _NormalEquations:
    """Weighted least squares on the rays' phases, without the components that move a patch.

    Speckle that has moved is as well focused as before. So each patch is moved until its phases
    have no mean and no tilt, and only the rest is compared with the measurement.
    """

    def __init__(
        self, meter: PhaseMeter, jacobian: scipy.sparse.csr_array, first: PhaseErrors
    ) -> None:
        sine, weights = np.sin(meter.angle_rad), meter.ray_weights
        self._jacobian, self._motions = jacobian, np.stack([np.cos(meter.angle_rad), sine])
        moments = np.stack([weights, weights * sine])
        responses = np.einsum("ipe,jpe->pij", moments, self._motions) + 1e-9 * np.eye(2)
        self._shifts = self._sum_rays(np.einsum("pij,jpe->ipe", np.linalg.inv(responses), moments))

        areas = CURVATURE * first.patch_weights + MIN_CURVATURE * first.patch_weights.max()
        weights = weights * areas[:, None]
        gram = np.einsum("ipe,pe,jpe->ijp", self._motions, weights, self._motions)
        cross = self._sum_rays(weights * self._motions)
        cross -= np.einsum("ijp,jpn->ipn", gram, self._shifts) / 2
        product = np.tensordot(self._shifts, cross, ((0, 1), (0, 1)))
        direct = jacobian.T @ (jacobian * weights.reshape(-1, 1)).tocsr()
        self._hessian = direct.toarray() - product - product.T

    def set_covariance(self, covariance: Square) -> None:
        self._covariance, self._product = covariance, covariance @ self._hessian
        self._factors = scipy.linalg.lu_factor(self._product + np.eye(len(covariance)))

    def solve_step(self, errors: PerRay, parameters: Parameters) -> Parameters:
        shift_errors = np.einsum("ipe,pe->ip", self._motions, errors)
        gradient = self._jacobian.T @ errors.ravel() - np.tensordot(shift_errors, self._shifts, 2)
        return scipy.linalg.lu_solve(self._factors, self._covariance @ gradient - parameters)

    def compute_resolution(self) -> Square:
        return scipy.linalg.lu_solve(self._factors, self._product)

    def _sum_rays(self, weights: np.ndarray) -> Float[np.ndarray, "2 patch parameter"]:
        """Return the sums of each patch's rows of the Jacobian, for two sets of `weights`."""
        _, patch_count, element_count = weights.shape
        columns = np.tile(np.arange(weights[0].size), 2)
        sums = scipy.sparse.csr_array(
            (weights.ravel(), columns, np.arange(0, weights.size + 1, element_count))
        )
        return (sums @ self._jacobian).toarray().reshape(2, patch_count, -1)
