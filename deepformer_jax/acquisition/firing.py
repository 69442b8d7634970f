"""Each transmit as a delay and a weight for each element."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from deepformer_jax.acquisition.coordinates import project_onto_ray
from deepformer_jax.acquisition.description import Acquisition
from deepformer_jax.acquisition.probe import Probe
from deepformer_jax.acquisition.transmits import PerElement, PerTransmit

IDEAL_TOLERANCE = 1 / 16
"""In wavelengths, RMS. Delays this close to an ideal wave's lose under 0.7 dB against it."""

IdealWaves = tuple[PerTransmit, PerTransmit, PerTransmit]
"""origin_x_m, angle_rad and focus_m, as defined in `Transmits`."""


class Firing(NamedTuple):
    """Each transmit's active elements, from left to right, then padding. Also a JAX pytree."""

    element: Int[Any, "transmit firing_element"]
    delay_s: Float[Any, "transmit firing_element"]
    """When the element emits the pulse's peak, on the transmit's clock."""
    weight: Float[Any, "transmit firing_element"]
    """From −1 to 1. Zero for padding."""


def compute_firing(acquisition: Acquisition) -> Firing:
    """Return the elements, delays and weights that produce the transmits of `acquisition`."""
    order = np.argsort(acquisition.probe.element_x_m)
    weights = compute_element_weights(acquisition)
    is_active = weights[:, order] != 0
    if (count := is_active.sum(axis=1).max()) > 1:  # similar apertures share a compiled program
        count = -(-count // 16) * 16
    elements = order[np.argsort(~is_active, axis=1, stable=True)[:, :count]]
    return Firing(
        elements,
        np.take_along_axis(compute_element_delays_s(acquisition), elements, axis=1),
        np.take_along_axis(weights / np.abs(weights).max(), elements, axis=1),
    )


def compute_element_delays_s(acquisition: Acquisition) -> PerElement:
    """Return the stored delays, or else when each ideal wavefront passes each element."""
    stored_s = acquisition.transmits.element_delays_s
    return _compute_ideal_delays_s(acquisition) if stored_s is None else stored_s


def compute_firing_times_s(acquisition: Acquisition) -> PerElement:
    """Return the same delays, counted from each transmit's first sample."""
    return compute_element_delays_s(acquisition) - acquisition.transmits.first_sample_s[:, None]


def compute_element_weights(acquisition: Acquisition) -> PerElement:
    """Return the stored weights, or else 1 in an aperture about the origin, cut at the ends."""
    probe, transmits = acquisition.probe, acquisition.transmits
    if transmits.element_weights is not None:
        return transmits.element_weights
    distance_m = np.abs(
        probe.compute_arc_m(probe.element_x_m) - probe.compute_arc_m(transmits.origin_x_m)[:, None]
    )
    width_m = np.where(transmits.aperture_m > 0.999 * probe.width_m, np.inf, transmits.aperture_m)
    is_inside = distance_m < np.where(transmits.focus_m == 0, 0, width_m / 2)[:, None]
    is_inside[np.arange(len(transmits)), distance_m.argmin(axis=1)] = True
    return is_inside.astype(float)


def measure_delay_errors(acquisition: Acquisition) -> PerTransmit:
    """Return the RMS difference between each transmit's delays and its ideal wave's, in periods."""
    errors_s = compute_element_delays_s(acquisition) - _compute_ideal_delays_s(acquisition)
    mean_square_s2 = np.mean(errors_s**2, axis=1, where=compute_element_weights(acquisition) != 0)
    return np.sqrt(mean_square_s2) * acquisition.center_frequency_hz


def has_ideal_delays(acquisition: Acquisition) -> bool:
    """Return whether the closed form of a plane, focused or diverging wave fits every transmit."""
    return bool(measure_delay_errors(acquisition).max() <= IDEAL_TOLERANCE)


def compute_element_paths_m(probe: Probe, waves: IdealWaves) -> PerElement:
    """Return the signed distance that each wave travels from its origin to each element."""
    origin_x_m, angle_rad, focus_m = (values[:, None] for values in waves)
    x_m, z_m = probe.element_positions_m.T
    along_m, across_m = project_onto_ray(
        x_m - origin_x_m, z_m - probe.compute_z_m(origin_x_m), angle_rad
    )
    is_plane = np.isinf(focus_m)
    focus_m = np.where(is_plane, 0.0, focus_m)
    curved_m = focus_m - np.sign(focus_m) * np.hypot(along_m - focus_m, across_m)
    return np.where(is_plane, along_m, curved_m)


def _compute_ideal_delays_s(acquisition: Acquisition) -> PerElement:
    transmits = acquisition.transmits
    waves = transmits.origin_x_m, transmits.angle_rad, transmits.focus_m
    return compute_element_paths_m(acquisition.probe, waves) / acquisition.sound_speed_m_s
