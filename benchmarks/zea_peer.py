"""zea, from raw samples to an envelope, as one jitted function."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from zea.beamform.beamformer import tof_correction
from zea.func.ultrasound import demodulate

from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.simulation.scanner import Scanner


def create_imager(
    scanner: Scanner,
    grid: Grid,
    combine: Callable[[jax.Array], jax.Array],
    *,
    f_number: float,
    keep_every: int = 1,
) -> Callable[..., jax.Array]:
    """`combine` takes a line's (transmit, depth, channel, 2) echoes to (depth, 2).

    zea's own pipeline would delay every transmit to every pixel, and cannot follow a walking
    aperture. Here it is given a line at a time, with just the nearest focused transmit.
    """
    acquisition, n_lines = scanner.create_acquisition(), grid.shape[1]
    transmits, elements = acquisition.transmits, acquisition.channel_element
    transmit_indices = np.tile(np.arange(len(transmits)), (n_lines, 1))
    if transmits.are_scan_lines:
        transmit_indices = np.arange(n_lines)[:, None] // keep_every * keep_every
    firing_s = np.take_along_axis(scanner.compute_firing_times_s(), elements, axis=1)
    first_s = np.nanmin(firing_s, axis=1)
    per_line = {
        "flatgrid": np.stack([grid.x_m.T, 0 * grid.x_m.T, grid.z_m.T], axis=-1),
        "probe_geometry": scanner.element_x_m[elements[transmit_indices[:, 0]], None] * [1, 0, 0],
        "t0_delays": np.nan_to_num(firing_s - first_s[:, None])[transmit_indices],
        "tx_apodizations": ~np.isnan(firing_s)[transmit_indices],
        "initial_times": -first_s[transmit_indices],
        "polar_angles": transmits.angle_rad[transmit_indices],
        "focus_distances": transmits.focus_m[transmit_indices],
        "t_peak": np.zeros(transmit_indices.shape),
        "transmit_origins": transmits.origin_x_m[transmit_indices, None] * [1, 0, 0],
    }
    per_line = jax.tree.map(np.float32, per_line)
    rates = {
        "demodulation_frequency": scanner.center_frequency_hz,
        "sampling_frequency": scanner.sampling_frequency_hz,
    }

    @jax.jit
    def image(rf: jax.Array, sound_speed_m_s: Any = scanner.sound_speed_m_s) -> jax.Array:
        iq = demodulate(rf.astype(jnp.float32), **rates)

        @jax.checkpoint  # or else a gradient needs gigabytes
        def line(inputs: tuple[jax.Array, dict[str, jax.Array]]) -> jax.Array:
            line_iq = iq[inputs[0] // keep_every] if transmits.are_scan_lines else iq
            delayed = tof_correction(
                line_iq,
                sound_speed=sound_speed_m_s,
                f_number=f_number,
                **rates,
                **inputs[1],
            )
            return jnp.linalg.norm(combine(delayed), axis=-1)

        return jax.lax.map(line, (transmit_indices, per_line)).T

    return image


def convert_to_zea_layout(frame: np.ndarray) -> np.ndarray:
    """As zea stores a frame, so that it pays for no transposition."""
    return np.ascontiguousarray(frame.swapaxes(1, 2)[..., None])
