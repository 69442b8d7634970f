"""A frame at the paper's size, beside zea's and PyMUST's simulators.

The peers would take hours. Each is timed on two numbers of scatterers, and only the difference is
extrapolated, so its fixed costs count for nothing. All get the same probe, transmits and
scatterers; their pulses are their own.
"""

import functools
from collections.abc import Callable

import jax
import numpy as np
import pymust
from zea.simulator_time_domain import simulate_rf_td

from benchmarks.roofline import compute_limit_seconds
from benchmarks.timing import Row, create_row, time_methods
from deepformer_jax.simulation import acoustics, phantoms
from deepformer_jax.simulation.conditions import draw_conditions
from deepformer_jax.simulation.scan import simulate, simulate_echoes
from deepformer_jax.simulation.scanner import Scanner

SCANNER = Scanner()
SCATTERERS = 235_000
"""About ten in a resolution cell, which is as few as developed speckle needs."""
SMALL_COUNT, LARGE_COUNT = 500, 2500
TRANSMITS = {"zea": 4, "pymust": 1}


def measure_rows() -> list[Row]:
    lattice, rng = acoustics.create_lattice(SCANNER), np.random.default_rng(0)
    x_m, z_m = np.meshgrid(*lattice)
    sites = rng.choice(x_m.size, SCATTERERS, replace=False)
    amplitude = np.zeros(x_m.shape)
    amplitude.flat[sites] = phantoms.generate_speckle(lattice, 0.0, 0).flat[sites]
    scatterers = np.stack([values.flat[sites] for values in (x_m, z_m, amplitude)], axis=-1)
    conditions = draw_conditions(rng)
    recording = simulate(SCANNER, lambda *_: amplitude, conditions=conditions)
    calls = {
        f"{peer} {count}": make(scatterers[:count], _compute_delays_s(TRANSMITS[peer]))
        for peer, make in (("zea", _prepare_zea), ("pymust", _prepare_pymust))
        for count in (SMALL_COUNT, LARGE_COUNT)
    }
    times = time_methods({"ours": lambda: recording[0], **calls}, rounds=3)

    results, limits = (
        [],
        compute_limit_seconds(lambda: simulate_echoes(SCANNER, amplitude, conditions, 0)),
    )
    for peer, transmit_count in TRANSMITS.items():
        small, large = times[f"{peer} {SMALL_COUNT}"], times[f"{peer} {LARGE_COUNT}"]
        seconds_per_scatterer = (
            (large.seconds - small.seconds) / (LARGE_COUNT - SMALL_COUNT) / transmit_count
        )
        whole = large._replace(seconds=seconds_per_scatterer * SCATTERERS * SCANNER.elements)
        work = f"{SCANNER.elements} transmits, {SCATTERERS} scatterers; the peer is extrapolated"
        results.append(
            create_row("simulate", work, peer, times["ours"], whole, limits, extrapolated=True)
        )
    return results


def _compute_delays_s(n_transmits: int) -> np.ndarray:
    firing_s = SCANNER.compute_firing_times_s()[60 : 60 + n_transmits]
    return firing_s - np.nanmin(firing_s, axis=1, keepdims=True)


def _prepare_zea(scatterers: np.ndarray, delays_s: np.ndarray) -> Callable[[], jax.Array]:
    simulate_rf = functools.partial(
        simulate_rf_td,
        probe_geometry=np.outer(SCANNER.element_x_m, [1, 0, 0]).astype(np.float32),
        apply_lens_correction=False,
        lens_thickness=0.0,
        lens_sound_speed=SCANNER.sound_speed_m_s,
        sound_speed=SCANNER.sound_speed_m_s,
        n_ax=SCANNER.n_samples,
        center_frequency=SCANNER.center_frequency_hz,
        sampling_frequency=SCANNER.sampling_frequency_hz,
        t0_delays=np.nan_to_num(delays_s),
        initial_times=np.zeros(len(delays_s)),
        element_width=SCANNER.pitch_m * SCANNER.element_fill,
        attenuation_coef=0.5,
        tx_apodizations=np.isfinite(delays_s).astype(np.float32),
        t_peak=np.zeros(len(delays_s)),
    )
    positions_m = np.insert(scatterers[:, :2], 1, 0, axis=1)
    return functools.partial(jax.jit(simulate_rf), positions_m, scatterers[:, 2])


def _prepare_pymust(scatterers: np.ndarray, delays_s: np.ndarray) -> Callable[[], np.ndarray]:
    param = pymust.utils.Param()
    param.fc, param.fs = SCANNER.center_frequency_hz, SCANNER.sampling_frequency_hz
    param.pitch, param.width = SCANNER.pitch_m, SCANNER.pitch_m * SCANNER.element_fill
    param.Nelements, param.radius, param.bandwidth = (
        SCANNER.elements,
        np.inf,
        100 * SCANNER.bandwidth,
    )
    return lambda: pymust.simus(*scatterers.T, delays_s.copy(), param)[0]
