"""A simulated scanner with the probe, sequence and sampling of a recording."""

import dataclasses
import math

import numpy as np
import pydantic

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import UNUSED, Acquisition, Probe
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.acquisition.firing import compute_element_weights
from deepformer_jax.simulation.scanner import MAX_FIELD_ANGLE_RAD, Scanner

MAX_POSITION_ERROR_PITCHES = 0.05
MAX_ZONE_FRACTION = 0.6
"""The pulse's −6 dB bandwidth over its Nyquist zone's width. At the edges it is then −18 dB."""


class RecordedScanner(Scanner):
    """It fires and samples as `acquisition`. The other fields give its pulse, gain and depth."""

    acquisition: pydantic.InstanceOf[Acquisition]

    @property
    def overhang_m(self) -> float:
        half_width_m = np.abs(create_default_grid(self.acquisition).x_m).max()
        limit_m = self.depth_m * np.sin(MAX_FIELD_ANGLE_RAD)
        return float(np.clip(half_width_m - self.element_x_m[-1], 0, limit_m))

    def create_acquisition(self) -> Acquisition:
        return self.acquisition

    def with_full_matrix(self) -> Scanner:
        full_matrix = Scanner.create_acquisition(super().with_full_matrix())
        start_s = self.compute_sample_times_s()[0]
        acquisition = dataclasses.replace(
            self.acquisition,
            transmits=dataclasses.replace(full_matrix.transmits, first_sample_s=start_s),
            channel_element=full_matrix.channel_element,
        )
        return self.model_copy(update={"acquisition": acquisition})


def create_recorded_scanner(recorded: Acquisition, defaults: Scanner) -> RecordedScanner:
    """`defaults` gives what no recording states: `element_fill`, and the largest `bandwidth`."""
    acquisition = _idealize_acquisition(recorded)
    probe, transmits = acquisition.probe, acquisition.transmits
    center_hz, zone_hz = acquisition.center_frequency_hz, acquisition.sampling_frequency_hz / 2
    to_edge_hz = min(center_hz % zone_hz, -center_hz % zone_hz)
    last_s = transmits.first_sample_s.max() + acquisition.n_samples / (2 * zone_hz)
    depth_m = last_s * acquisition.sound_speed_m_s / 2
    active_counts = np.count_nonzero(compute_element_weights(acquisition), axis=1)
    return RecordedScanner(
        acquisition=acquisition,
        elements=len(probe.element_x_m),
        channels=len(probe.element_x_m),
        transmit_elements=max(int(np.median(active_counts)), 2),
        edge_aperture="truncated",
        pitch_m=probe.pitch_m,
        radius_m=probe.radius_m if probe.is_convex else None,
        element_fill=defaults.element_fill,
        center_frequency_hz=center_hz,
        bandwidth=min(defaults.bandwidth, MAX_ZONE_FRACTION * 2 * to_edge_hz / center_hz),
        sampling_frequency_hz=4 * center_hz,
        sound_speed_m_s=acquisition.sound_speed_m_s,
        depth_m=depth_m,
        focus_m=min(np.median(transmits.focus_m), depth_m)
        if transmits.are_scan_lines
        else depth_m / 2,
    )


def _idealize_acquisition(recorded: Acquisition) -> Acquisition:
    """Return RF of ideal waves, from elements in order and without a lens, as UFF can store it."""
    order = np.argsort(recorded.probe.element_x_m)
    probe = Probe.from_pitch(len(order), recorded.probe.pitch_m, recorded.probe.radius_m)
    error = np.abs(recorded.probe.element_x_m[order] - probe.element_x_m).max() / probe.pitch_m
    if error > MAX_POSITION_ERROR_PITCHES:
        raise InputError(
            f"an element is {error:.2g} pitches from an evenly spaced, centred array's; "
            f"the simulator's limit is {MAX_POSITION_ERROR_PITCHES}"
        )
    weights, elements = compute_element_weights(recorded)[:, order], recorded.channel_element
    rate_hz = recorded.sampling_frequency_hz
    factor = math.ceil(4 * recorded.center_frequency_hz / rate_hz) if recorded.is_iq else 1
    return Acquisition(
        probe,
        dataclasses.replace(
            recorded.transmits, element_delays_s=None, element_weights=weights / abs(weights).max()
        ),
        np.where(elements == UNUSED, UNUSED, np.argsort(order)[elements]),
        n_samples=factor * recorded.n_samples,
        sampling_frequency_hz=factor * rate_hz,
        center_frequency_hz=recorded.center_frequency_hz,
        sound_speed_m_s=recorded.sound_speed_m_s,
    )
