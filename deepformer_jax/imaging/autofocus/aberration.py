"""Estimating the delays of a phase screen on the probe, and removing them from the samples."""

import logging
from typing import Any

import numpy as np
import scipy
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError, convert_to_array, require_type
from deepformer_jax._utils.progress import ignore_progress
from deepformer_jax.acquisition import Acquisition, AnyFrame, Frame, Probe, Recording
from deepformer_jax.acquisition.trace_delay import delay_traces
from deepformer_jax.core.delays.geometry import Propagation
from deepformer_jax.formats.common import remove_offset
from deepformer_jax.imaging.autofocus.fit import Parameters, Square, fit_delays
from deepformer_jax.imaging.autofocus.phase_errors import PhaseMeter

MAX_DELAY_S = 1e-5
SCREEN_DEVIATION_RAD, SCREEN_WAVELENGTHS = 1.0, 4.0
"""The prior's standard deviation and correlation length."""

Delays = Float[np.ndarray, " element"]

logger = logging.getLogger(__name__)


def estimate_element_delays_s(recording: Recording) -> Delays:
    """Return how much later each element receives an echo than its position implies.

    The delays focus the first frame best. They have no mean and no tilt, which would only move the
    image. They are all zero unless they also improve channels that the fit did not use.

    Args:
        recording: With three or more transmits, and with the right sound speed, since its error
            would be fitted too.
    """
    require_type("recording", recording, Recording)
    meter = PhaseMeter(recording.acquisition, recording[0], keep_every=None)
    screen = _PhaseScreen(meter)
    if fit := fit_delays(meter, screen, ignore_progress):
        return screen.compute_delays_s(fit.parameters)
    logger.warning("%s: no element delays improve its focus, so all are zero", recording.name)
    return np.zeros(len(meter.positions_m))


class _PhaseScreen:
    """A `DelayModel` with one phase for each element, from left to right."""

    def __init__(self, meter: PhaseMeter) -> None:
        self._meter, (patch_count, element_count) = meter, meter.ray_weights.shape
        identity = scipy.sparse.eye_array(element_count)
        self.jacobian = scipy.sparse.kron(np.ones((patch_count, 1)), identity, "csr")
        self.search_steps: list[Parameters] = []

    def compute_covariance(self, estimate: Parameters | None) -> Square:
        acquisition = self._meter.acquisition
        arc = (
            acquisition.probe.compute_arc_m(self._meter.positions_m[:, :1])
            / acquisition.wavelength_m
        )
        trend = np.hstack([np.ones_like(arc), arc])
        detrend = np.eye(len(arc)) - trend @ np.linalg.pinv(trend)
        correlation = np.exp(-np.abs(arc - arc.T) / SCREEN_WAVELENGTHS)
        return SCREEN_DEVIATION_RAD**2 * detrend @ correlation @ detrend

    def create_propagation(self, parameters: Parameters) -> Propagation:
        propagation = self._meter.propagation
        elements = propagation.elements._replace(delay_s=self.compute_delays_s(parameters))
        return propagation._replace(elements=elements)

    def compute_delays_s(self, parameters: Parameters) -> Delays:
        acquisition = self._meter.acquisition
        ranks = np.argsort(np.argsort(acquisition.probe.element_x_m))
        return parameters[ranks] / (2 * np.pi * acquisition.center_frequency_hz)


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
