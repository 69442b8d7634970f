"""Dividing a recording into Doppler ensembles, and filtering one in bounded memory."""

import collections
import logging
import math
from collections.abc import Iterator
from typing import IO, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Complex, Float
from pydantic import Field

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.recording import PRF_RANGE_HZ
from deepformer_jax.core import doppler

DEFAULT_ENSEMBLE_SIZE = 32
MAX_SVD_FRAMES = 2**12
"""The factorisation's memory grows with the square of this, and its time with the cube."""
BLOCK_VALUES = 2**21
"""Of the (frame, pixel) blocks in which an ensemble is filtered."""
ROUNDING_POWER = 1e-10
"""Relative to the peak before the clutter filter. Below it, float32's error can dominate."""

ClutterFilter = Literal["polynomial", "svd", "none"]
FrameMask = Bool[np.ndarray, " frame"]

logger = logging.getLogger(__name__)


class DopplerOptions(Settings):
    """The arguments of `DopplerStream` that `Reconstructor` lacks."""

    prf_hz: float | None = Field(None, ge=PRF_RANGE_HZ[0], le=PRF_RANGE_HZ[1])
    ensemble_size: int | None = Field(None, ge=2)
    ensemble_step: int | None = Field(None, ge=1)
    clutter_filter: ClutterFilter = "polynomial"
    clutter_order: int | None = Field(None, ge=0)
    averaging_wavelengths: float = Field(2.0, ge=0, le=20)


class FilteredEnsemble(NamedTuple):
    """The output of the clutter filter, in units of `scale`, so that its squares fit in float32."""

    lag_zero: Float[np.ndarray, "depth line"]
    lag_one: Complex[np.ndarray, "depth line"]
    residual: Complex[np.ndarray, "depth line"]
    """One of the filtered frames."""
    basis: doppler.Basis
    frame_mask: FrameMask
    """The frames that were used."""
    scale: float


def plan_ensembles(recording: Recording, options: DopplerOptions) -> tuple[int, list[int]]:
    """Return the ensemble size, and each ensemble's first frame. None spans a pause."""
    frame_count, burst_size = len(recording), recording.frames_per_burst
    size = options.ensemble_size or min(burst_size or DEFAULT_ENSEMBLE_SIZE, frame_count)
    if not 2 <= size <= frame_count:
        raise InputError(
            f"the recording has {frame_count} frames, and an ensemble needs {max(size, 2)}"
        )
    if burst_size and size > burst_size and recording.prf_hz:
        raise InputError(f"ensemble_size is {size}, but a burst has {burst_size} frames")
    if not burst_size or size > burst_size:  # the file has no timing, and the user's size rules
        burst_size = frame_count
    step = options.ensemble_step or size
    starts = [
        start
        for first in range(0, frame_count, burst_size)
        for start in range(first, min(first + burst_size, frame_count) - size + 1, step)
    ]
    if unused_count := frame_count - starts[-1] - size:
        logger.info("%s: the last %d frames fill no ensemble", recording.name, unused_count)
    return size, starts


def choose_clutter_order(options: DopplerOptions, size: int) -> int:
    """Return the polynomial's degree or the SVD's rank, which must leave two dimensions."""
    kind, order = options.clutter_filter, options.clutter_order
    if kind == "none":
        if order is not None:
            raise InputError(f"clutter_order is {order}, but clutter_filter is none")
        return 0
    if kind == "svd" and size > MAX_SVD_FRAMES:
        raise InputError(f"ensemble_size is {size}, above the svd filter's {MAX_SVD_FRAMES}")
    if order is None:
        order = math.ceil(size / 10) if kind == "svd" else int(size >= 8)
    if size < (needed_size := count_needed_frames(kind, order)):
        raise InputError(
            f"the {kind} clutter filter of order {order} needs an ensemble of {needed_size} "
            f"frames, not {size}; change --ensemble-size, --clutter-order or --clutter-filter"
        )
    return order


def count_needed_frames(clutter_filter: ClutterFilter, order: int) -> int:
    """Return the fewest frames of which the filter leaves two dimensions."""
    return order + 2 + (clutter_filter == "polynomial")


class EnsembleBuffer:
    """The last `size` frames of complex64 IQ, as a ring buffer in a file."""

    def __init__(self, file: IO[bytes], size: int, shape: tuple[int, int]) -> None:
        self._file, self._size, self._shape = file, size, shape
        self._pixel_count, self._frame_count = math.prod(shape), 0
        self._peaks = collections.deque[float](maxlen=size)

    def append(self, iq: Complex[np.ndarray, "depth line"]) -> None:
        self._seek(0, 0)
        self._file.write(np.asarray(iq, np.complex64).tobytes())
        self._peaks.append(float(np.abs(iq).max()))
        self._frame_count += 1

    def read_frame(self, index: int) -> Complex[np.ndarray, "depth line"]:
        """Return the frame at `index` of a full buffer, counted from the oldest."""
        return self._read_pixels(index, 0, self._pixel_count).reshape(self._shape)

    def filter_clutter(
        self, clutter_filter: ClutterFilter, order: int, frame_mask: FrameMask
    ) -> FilteredEnsemble:
        """Filter and correlate the frames of `frame_mask`, of which two must be consecutive."""
        scale, indices = max(self._peaks) or 1.0, np.flatnonzero(frame_mask)
        basis: doppler.Basis = np.zeros((self._size, 0))
        if clutter_filter == "polynomial":
            basis = doppler.create_polynomial_basis(frame_mask, order)
        elif clutter_filter == "svd":
            factor = jnp.zeros((self._size, self._size), jnp.complex64)
            for block in self._iterate_blocks(indices, scale):
                factor = jax.block_until_ready(_add_pixels(factor, block))
            basis = doppler.compute_svd_basis(factor, order)
        blocks = [
            jax.device_get(_correlate(block, basis, indices[len(indices) // 2]))
            for block in self._iterate_blocks(indices, scale)
        ]
        lag_zero, lag_one, residual = (
            np.concatenate(planes)[: self._pixel_count].reshape(self._shape)
            for planes in zip(*blocks, strict=True)
        )
        lag_zero /= frame_mask.mean()
        lag_one /= np.mean(frame_mask[1:] & frame_mask[:-1])
        planes = (plane * (lag_zero > ROUNDING_POWER) for plane in (lag_zero, lag_one, residual))
        return FilteredEnsemble._make((*planes, basis, frame_mask, scale))

    def _iterate_blocks(
        self, indices: np.ndarray, scale: float
    ) -> Iterator[Complex[np.ndarray, "frame pixel"]]:
        """Other frames and the last block's padding are zero, so that all share a program."""
        block_count = math.ceil(self._size * self._pixel_count / BLOCK_VALUES)
        width = math.ceil(self._pixel_count / block_count)
        for start in range(0, self._pixel_count, width):
            block = np.zeros((self._size, width), np.complex64)
            count = min(width, self._pixel_count - start)
            for index in indices.tolist():
                block[index, :count] = self._read_pixels(index, start, count) * (1 / scale)
            yield block

    def _read_pixels(self, index: int, start: int, count: int) -> np.ndarray:
        self._seek(index, start)
        return np.frombuffer(self._file.read(count * np.complex64().itemsize), np.complex64)

    def _seek(self, index: int, pixel: int) -> None:
        slot = (self._frame_count + index) % self._size
        self._file.seek((slot * self._pixel_count + pixel) * np.complex64().itemsize)


@jax.jit
def _add_pixels(factor: Array, block: Array) -> Array:
    return doppler.compress_pixels(jnp.concatenate([factor, block], axis=1))


@jax.jit
def _correlate(block: Array, basis: Array, frame_index: Array) -> tuple[Array, ...]:
    filtered = doppler.remove_clutter(block, basis)
    return *doppler.compute_autocorrelation(filtered), filtered[frame_index]
