"""The echoes between every two elements, recovered from any transmits, and focused on pixels.

A pair's path has one element on each side, so a medium acts on transmit and on receive alike.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.tree_util import Partial
from jaxtyping import Array, Complex, Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import UNUSED
from deepformer_jax.acquisition.firing import compute_element_weights, compute_firing_times_s
from deepformer_jax.core.delays.aperture import Aperture
from deepformer_jax.core.delays.geometry import Geometry, Rays, take_along_first_axis
from deepformer_jax.core.delays.paths import Paths, compute_receive_paths
from deepformer_jax.core.delays.plan import Plan
from deepformer_jax.core.delays.subapertures import compute_cosine_window
from deepformer_jax.core.delays.taps import compute_taps, measure_margin, read_echoes
from deepformer_jax.core.execution import CPU_BLOCK_VALUES, Job
from deepformer_jax.core.primitives import add_along_axis, compute_power, materialize, scale_complex
from deepformer_jax.core.signal.channel_data import ChannelData
from deepformer_jax.core.signal.demodulation import demodulate
from deepformer_jax.imaging.executors import execute_eagerly

SAMPLES_PER_PERIOD = 1.6
"""Of the pairs' baseband, which keeps 0.5 to 1.5 times the centre frequency."""
MAX_PAIR_VALUES = 2**28
GAIN_BLOCK = 4
"""In elements and in samples. The gain that equalises the pairs is smooth over such blocks."""
MIN_BLOCK_POWER = 0.01
NEARBY_BLOCK_COUNT = 33
"""A block's gain is limited if it has less than that fraction of the mean pair's largest power
within this many blocks. Otherwise a wire's faint artefacts would count as much as the wire."""
GROUP_SIZE = 8
"""Elements are paired a group at a time."""
TRANSMIT_APERTURE_FRACTION = 0.6
"""Of the receive aperture. Most sequences transmit in fewer directions than they receive."""


class Pairs(NamedTuple):
    """A full-matrix capture. Its elements run from left to right, and fire at time zero."""

    data: ChannelData
    geometry: Geometry


class PairSums(NamedTuple):
    echoes: Complex[Array, "*tile element pixel"]
    """Each receiving element's sum over the firing elements. Their sum is the image."""
    power: Float[Array, "*tile pixel"]
    """The image's power if the pairs were incoherent."""


def recover_pairs(data: ChannelData, plan: Plan) -> Pairs:
    """Undo each element's firing with its matched filter, and add the transmits.

    The pairs then hold the directions in which waves were sent, as retrospective DAS does.
    """
    acquisition, geometry = plan.acquisition, plan.geometry
    order, rate_hz = (
        np.argsort(acquisition.probe.element_x_m),
        float(geometry.sampling_frequency_hz),
    )
    weights = compute_element_weights(acquisition).T[order].astype(np.float32)
    firing_s = np.where(weights != 0, compute_firing_times_s(acquisition).T[order], 0)
    last_s = data.sample_count / rate_hz - firing_s[weights != 0].min()
    size = scipy.fft.next_fast_len(int((max(last_s, 0) + firing_s.max(initial=0)) * rate_hz) + 8)
    duration_s, modulation_hz = size / rate_hz, float(geometry.modulation_frequency_hz)
    period_count = acquisition.center_frequency_hz * duration_s
    count = GAIN_BLOCK * scipy.fft.next_fast_len(
        int(SAMPLES_PER_PERIOD * period_count / GAIN_BLOCK) + 1
    )
    if len(order) ** 2 * count > MAX_PAIR_VALUES:
        raise InputError(
            f"autofocus needs {len(order)}² pairs of elements with {count} samples each, above the "
            f"limit of {MAX_PAIR_VALUES} samples"
        )
    center_bin = round(period_count - modulation_hz * duration_s)
    bins = np.arange(-int(period_count / 2), int(period_count / 2) + 1)
    bins = bins[np.abs(center_bin + bins) < size / 2]
    ranks = np.argsort(order)[geometry.element_order]
    spectra = _transform_traces(data, geometry, ranks, len(order), size, center_bin + bins)

    pairs = np.zeros((len(order), len(order), count), np.complex64)
    for chunk in np.array_split(np.arange(len(bins)), 16):
        frequency_hz = modulation_hz + (center_bin + bins[chunk]) / duration_s
        phase = np.multiply.outer(2 * np.pi * frequency_hz, firing_s).astype(np.float32)
        filters = weights * (np.cos(phase) + 1j * np.sin(phase))
        pairs[..., bins[chunk]] = np.moveaxis(filters @ spectra[chunk], 0, -1)
    pairs = scipy.fft.ifft(pairs, overwrite_x=True, workers=-1)
    _equalize_power(pairs)

    table = np.arange(len(order) ** 2, dtype=np.int32).reshape(len(order), -1)
    samples, table = jax.device_put((pairs, np.pad(table, (0, GROUP_SIZE), constant_values=UNUSED)))
    geometry = dataclasses.replace(
        geometry.drop_pixels(),
        element_order=jnp.asarray(order),
        sampling_frequency_hz=count / duration_s,
        modulation_frequency_hz=modulation_hz + center_bin / duration_s,
    )
    return Pairs(ChannelData(samples, table, data.element_faults, data.is_finite, count), geometry)


def _transform_traces(
    data: ChannelData,
    geometry: Geometry,
    ranks: np.ndarray,
    element_count: int,
    size: int,
    bins: np.ndarray,
) -> Complex[np.ndarray, "frequency transmit element"]:
    """Return spectra with a peak near 1. Those of absent and faulty channels are zero."""
    spectra = np.zeros((len(bins), len(data.channel_table), element_count), np.complex64)
    for transmit, row in enumerate(np.asarray(data.channel_table)):
        traces = np.asarray(data.samples)[transmit]
        if not data.is_demodulated:
            traces = np.asarray(demodulate(traces[None], geometry.demodulation))[0]
        traces = traces[row[row != UNUSED] % len(traces)]
        spectra[:, transmit, ranks[row != UNUSED]] = scipy.fft.fft(traces, size).T[bins]
    return spectra / np.float32(max(np.abs(spectra.real).max(), 1e-30))


def _equalize_power(pairs: Complex[np.ndarray, "element element sample"]) -> None:
    """Scale in place, so that oblique and deep echoes count as much as a mirror's."""
    starts = np.arange(0, len(pairs), GAIN_BLOCK)
    power = np.stack(
        [_compute_block_power(pairs[start : start + GAIN_BLOCK], starts) for start in starts]
    )
    power = scipy.ndimage.gaussian_filter(power, (0.7, 0.7, 1.5), mode="nearest")
    nearby = scipy.ndimage.maximum_filter1d(power.mean(axis=(0, 1)), NEARBY_BLOCK_COUNT)
    power += MIN_BLOCK_POWER * nearby + 1e-6 * nearby.max() + 1e-30
    for start, gain in zip(starts, power**-0.5, strict=True):
        gain = scipy.ndimage.uniform_filter1d(gain.repeat(GAIN_BLOCK, axis=1), GAIN_BLOCK + 1)
        pairs[start : start + GAIN_BLOCK] *= gain.repeat(GAIN_BLOCK, axis=0)[: len(pairs)]


def _compute_block_power(rows: np.ndarray, starts: np.ndarray) -> np.ndarray:
    power = np.add.reduceat((rows.real**2 + rows.imag**2).mean(axis=0), starts)
    return power.reshape(len(starts), -1, GAIN_BLOCK).mean(axis=2)


def focus_pairs(pairs: Pairs, tiles: Rays) -> PairSums:
    """Focus on `tiles`, each line of which is a compact tile of pixels."""
    job = Job(Partial(_focus_tiles, pairs, tiles), len(tiles.depth_m), CPU_BLOCK_VALUES // 4)
    return execute_eagerly(job)


def _focus_tiles(pairs: Pairs, tiles: Rays, indices: Array) -> PairSums:
    def focus_tile(index: Array) -> PairSums:
        return _focus_tile(*pairs, take_along_first_axis(tiles, index[None]))

    return jax.lax.platform_dependent(
        indices, cpu=lambda block: jax.lax.map(focus_tile, block), default=jax.vmap(focus_tile)
    )


def _focus_tile(data: ChannelData, geometry: Geometry, rays: Rays) -> PairSums:
    element_count, padding = len(geometry.element_order), ((0, GROUP_SIZE), (0, 0), (0, 0))
    aperture = Aperture.from_rays(geometry, rays, jnp.arange(element_count)[:, None])
    paths = compute_receive_paths(geometry, rays, aperture.ranks)
    time = materialize(jnp.pad(paths.time, padding))

    def split_aperture(fraction: float) -> tuple[Array, Array, Callable[[Array], Paths]]:
        """Return its first element, its count of groups, and a function that reads a group."""
        narrowed = aperture._replace(half_width_m=fraction * aperture.half_width_m)
        window = narrowed.apply_window(compute_cosine_window)
        weight = materialize(jnp.pad(scale_complex(paths.weight, window), padding))

        def take_group(start: Array) -> Paths:
            times, weights = (
                jax.lax.dynamic_slice_in_dim(a, start, GROUP_SIZE) for a in (time, weight)
            )
            ranks = start + jnp.arange(GROUP_SIZE)[:, None, None]
            return materialize(Paths(ranks, times, None, weights))

        is_inside = (window > 0).any(axis=(1, 2))
        return is_inside.argmax(), -(-is_inside.sum() // GROUP_SIZE), take_group

    first_transmit, transmit_count, take_transmit = split_aperture(TRANSMIT_APERTURE_FRACTION)
    first_receive, receive_count, take_receive = split_aperture(1.0)

    def add_groups(index: Array, sums: PairSums) -> PairSums:
        start = first_receive + GROUP_SIZE * (index // transmit_count)
        transmit = take_transmit(first_transmit + GROUP_SIZE * (index % transmit_count))
        receive = take_receive(start)
        gain = jnp.where(measure_margin(data, transmit, receive) >= 0, 1.0, 0.0)
        values = read_echoes(data, compute_taps(data, transmit, receive, gain))[:, :, 0]
        total = jax.lax.dynamic_slice_in_dim(sums.echoes, start, GROUP_SIZE)
        total += add_along_axis(values, 1)
        power = add_along_axis(materialize(add_along_axis(compute_power(values), 0)), 0)
        echoes = jax.lax.dynamic_update_slice_in_dim(sums.echoes, total, start, 0)
        return PairSums(echoes, sums.power + power)

    zeros = PairSums(jnp.zeros_like(time[:, 0]) + 0j, jnp.zeros_like(time[0, 0]))
    sums = jax.lax.fori_loop(0, transmit_count * receive_count, add_groups, zeros)
    return PairSums(sums.echoes[:element_count], sums.power)
