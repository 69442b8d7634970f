"""Minimum variance from delayed channels, beside zea, ustb and ultraspy."""

import types
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pyuff_ustb
import zea.ops
from jax.tree_util import Partial
from ultraspy.cpu.kernels.numba_cores.capon import capon as ultraspy_capon
from ustb import Dimension
from ustb.beamformed_data import BeamformedData
from ustb.postprocess import CaponMinimumVariance

import deepformer_jax as df
from benchmarks.roofline import compute_limit_seconds
from benchmarks.timing import Row, Timing, create_row, require_agreement, time_methods
from deepformer_jax.acquisition.default_grid import GridConfig
from deepformer_jax.core.execution import Job
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.simulation.catalogue import simulate_named
from deepformer_jax.simulation.cohort import Cohort

DEPTHS, LINES, CHANNELS, DEPTH_HALF_WIDTH, LOADING = 512, 32, 64, 3, 0.01
WORK = f"{DEPTHS} × {LINES} pixels, {CHANNELS} channels, L = 32, {2 * DEPTH_HALF_WIDTH + 1} depths"


def measure_rows() -> list[Row]:
    echoes = _simulate_echoes()
    # zea gets the better of two patch sizes. It cannot go on our threads: its batched LAPACK
    # solve spreads over XLA's thread pool by itself, and two at once deadlock.
    patches = {f"zea {lines}": _prepare_zea(echoes, lines) for lines in (1, 8)}
    peers = {"ustb": _prepare_ustb(echoes), "ultraspy": _prepare_ultraspy(echoes[:, 0]), **patches}
    times = time_methods({"ours": _prepare_own(echoes), **peers}, rounds=3)
    own, one_line = times["ours"], times["ultraspy"]
    values = np.moveaxis(echoes, -1, 0)
    limits = compute_limit_seconds(_apply_mv, values)
    unaveraged = jax.jit(lambda line: _apply_mv(line, 0))(values[..., :1])[:, 0]

    def compare_with_peer(peer: str, reference: Timing, expected: np.ndarray) -> Row:
        difference = require_agreement(expected, reference.result, 1e-3)
        return create_row("mv", WORK, peer, own, reference, limits, difference=difference)

    return [
        compare_with_peer(
            "zea", min((times[name] for name in patches), key=lambda t: t.seconds), own.result
        ),
        compare_with_peer("ustb", times["ustb"], own.result),
        compare_with_peer(
            "ultraspy", one_line._replace(seconds=LINES * one_line.seconds), unaveraged
        ),
    ]


def _simulate_echoes() -> np.ndarray:
    """With the whole aperture at every depth, since zea's MV cannot take a mask."""
    recording = simulate_named("carotid", Cohort(), 1)
    recipe = df.Recipe(grid=GridConfig(start_m=2e-3, stop_m=38e-3, depths=DEPTHS), f_number=0.01)
    echoes = df.form_image(
        recording[0],
        recording.acquisition,
        method=lambda channels: jnp.moveaxis(channels.values, 0, -1),
        recipe=recipe,
    )
    return np.asarray(echoes)[:, 48 : 48 + LINES]


def _apply_mv(values: jax.Array, depth_half_width: int = DEPTH_HALF_WIDTH) -> jax.Array:
    """MV does not use the positions or the wavelength."""
    ones = jnp.ones(values.shape)
    channels = df.DelayedChannels(
        values, ones > 0, ones, ones, ones[0], ones[0], jnp.ones(()), depth_half_width
    )
    return df.minimum_variance(channels, subarray_fraction=0.5, loading=LOADING)


def _beamform_lines(lines: jax.Array, indices: jax.Array) -> jax.Array:
    return _apply_mv(lines[indices].transpose(1, 2, 0)).T


def _prepare_own(echoes: np.ndarray) -> Callable[[], np.ndarray]:
    lines = np.ascontiguousarray(echoes.transpose(1, 2, 0))

    def beamform() -> np.ndarray:
        job = Job(Partial(_beamform_lines, jax.device_put(lines)), LINES, DEPTHS * CHANNELS)
        return np.asarray(execute_eagerly(job)).T

    return beamform


def _prepare_zea(echoes: np.ndarray, patch_lines: int) -> Callable[[], jax.Array]:
    operation = zea.ops.MinimumVariance(
        subarray_size=CHANNELS // 2, diagonal_loading=LOADING, axial_averaging=DEPTH_HALF_WIDTH
    )

    @jax.jit
    def beamform(echoes: jax.Array) -> jax.Array:
        parts = jnp.stack([echoes.real, echoes.imag], axis=-1)
        patches = parts.reshape(DEPTHS, -1, patch_lines, CHANNELS, 2).swapaxes(0, 1)
        patches = patches.reshape(-1, 1, DEPTHS * patch_lines, CHANNELS, 2)
        parts = jax.lax.map(lambda patch: operation.process_image(patch, patch_lines), patches)
        image = jax.lax.complex(parts[..., 0], parts[..., 1]).reshape(-1, DEPTHS, patch_lines)
        return image.swapaxes(0, 1).reshape(DEPTHS, -1)

    return lambda: beamform(echoes)


def _prepare_ustb(echoes: np.ndarray) -> Callable[[], np.ndarray]:
    """ustb works in double precision, and has no other."""
    # On an axis in wavelengths, ustb turns K into round(K) + 1 samples.
    scan = pyuff_ustb.LinearScan(x_axis=np.arange(float(LINES)), z_axis=np.arange(float(DEPTHS)))
    capon = CaponMinimumVariance()
    capon.scan = scan
    capon.channel_data = types.SimpleNamespace(
        sound_speed=1.0, pulse=types.SimpleNamespace(center_frequency=1.0)
    )
    capon.input = BeamformedData(scan, echoes.transpose(1, 0, 2).reshape(-1, CHANNELS, 1, 1))
    capon.dimension, capon.K_in_lambda = Dimension.receive, DEPTH_HALF_WIDTH - 1
    capon.L_elements, capon.regCoef = CHANNELS // 2, LOADING
    return lambda: capon.go().data.reshape(LINES, DEPTHS).T.conj() / CHANNELS


def _prepare_ultraspy(line: np.ndarray) -> Callable[[], np.ndarray]:
    """It cannot average over depth, and is slow enough to be timed on one line.

    It has no entry for delayed channels. With all elements at the origin, depth k reads sample k.
    """
    data, origin = np.pad(line.T, ((0, 0), (1, 1)))[None], np.zeros((3, 1, CHANNELS))
    x, z = np.zeros(DEPTHS), 1.0 + np.arange(DEPTHS)
    geometry = (origin, origin, *origin, 1.0, 0.0, 0.0, 2.0, np.full(2, 0.01), x, x, z)
    settings = (True, 0.5, 1 / LOADING, 0, 0, 0, 0.0, 0, 1, 1, True)
    gain = (CHANNELS // 2 + 1) / np.sqrt(CHANNELS // 2)
    return lambda: ultraspy_capon(data, False, *geometry, *settings)[0, 0] / gain
