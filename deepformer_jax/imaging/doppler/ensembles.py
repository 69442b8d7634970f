"""Dividing a recording into Doppler ensembles, and filtering one in bounded memory."""

import logging
import math
from collections.abc import Iterator
from typing import IO, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float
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

ClutterFilter = Literal["polynomial", "svd", "none"]

logger = logging.getLogger(__name__)


class DopplerOptions(Settings):
    """The arguments of `DopplerStream` that `Reconstructor` lacks."""

    prf_hz: float | None = Field(None, ge=PRF_RANGE_HZ[0], le=PRF_RANGE_HZ[1])
    ensemble_size: int | None = Field(None, ge=2)
    ensemble_step: int | None = Field(None, ge=1)
    clutter_filter: ClutterFilter = "polynomial"
    clutter_order: int | None = Field(None, ge=0)
    averaging_wavelengths: float = Field(2.0, ge=0, le=20)


def plan_ensembles(recording: Recording, options: DopplerOptions) -> tuple[int, list[int]]:
    """Return the ensemble size, and each ensemble's first frame. None spans a pause."""
    frame_count, burst_size = len(recording), recording.frames_per_burst
    size = options.ensemble_size or min(burst_size or DEFAULT_ENSEMBLE_SIZE, frame_count)
    if not 2 <= size <= frame_count:
        raise InputError(f"it has {frame_count} frames, and an ensemble needs {max(size, 2)}")
    if burst_size and size > burst_size and recording.prf_hz:
        raise InputError(f"ensemble_size is {size}, but it pauses after every {burst_size} frames")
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
            raise InputError("clutter_order needs the clutter_filter polynomial or svd")
        return 0
    if kind == "svd" and size > MAX_SVD_FRAMES:
        raise InputError(f"ensemble_size is {size}, above the svd filter's {MAX_SVD_FRAMES}")
    if order is None:
        order = math.ceil(size / 10) if kind == "svd" else int(size >= 8)
    if size < (needed_size := order + 2 + (kind == "polynomial")):
        raise InputError(
            f"the {kind} clutter filter of order {order} needs an ensemble of {needed_size} "
            f"frames, not {size}; change --ensemble-size, --clutter-order or --clutter-filter"
        )
    return order


class EnsembleBuffer:
    """The last `size` frames of complex64 IQ, as a ring buffer in a file."""

    def __init__(self, file: IO[bytes], size: int, shape: tuple[int, int]) -> None:
        self._file, self._size, self._shape = file, size, shape
        self._pixel_count, self._frame_count = math.prod(shape), 0

    def append(self, iq: Complex[np.ndarray, "depth line"]) -> None:
        self._seek(0, 0)
        self._file.write(np.asarray(iq, np.complex64).tobytes())
        self._frame_count += 1

    def read_frame(self, index: int) -> Complex[np.ndarray, "depth line"]:
        """Return the frame at `index` of a full buffer, counted from the oldest."""
        return self._read_pixels(index, 0, self._pixel_count).reshape(self._shape)

    def compute_autocorrelation(
        self, clutter_filter: ClutterFilter, order: int
    ) -> tuple[Float[np.ndarray, "depth line"], Complex[np.ndarray, "depth line"]]:
        """Return lags zero and one after the clutter filter."""
        basis: doppler.Basis = np.zeros((self._size, 0))
        if clutter_filter == "polynomial":
            basis = doppler.create_polynomial_basis(self._size, order)
        elif clutter_filter == "svd":
            factor = jnp.zeros((self._size, self._size), jnp.complex64)
            for block in self._iterate_blocks():
                factor = jax.block_until_ready(_add_pixels(factor, block))
            basis = doppler.compute_svd_basis(factor, order)
        blocks = [jax.device_get(_correlate(block, basis)) for block in self._iterate_blocks()]
        lag_zero, lag_one = (
            np.concatenate(lags)[: self._pixel_count].reshape(self._shape)
            for lags in zip(*blocks, strict=True)
        )
        return lag_zero, lag_one

    def _iterate_blocks(self) -> Iterator[Complex[np.ndarray, "frame pixel"]]:
        """The last block is padded with zeros, so that all share a compiled program."""
        block_count = math.ceil(self._size * self._pixel_count / BLOCK_VALUES)
        width = math.ceil(self._pixel_count / block_count)
        for start in range(0, self._pixel_count, width):
            block = np.zeros((self._size, width), np.complex64)
            count = min(width, self._pixel_count - start)
            for index, row in enumerate(block):
                row[:count] = self._read_pixels(index, start, count)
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
def _correlate(block: Array, basis: Array) -> tuple[Array, Array]:
    return doppler.compute_autocorrelation(doppler.remove_clutter(block, basis))
