"""An acquisition and its frames."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from jaxtyping import Num

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between, require_type
from deepformer_jax.acquisition.description import Acquisition

Frame = Num[np.ndarray, "transmit channel sample"]
AnyFrame = Num[Any, "transmit channel sample"]
"""A NumPy or JAX array."""

ANGLE_TOLERANCE_DEG = 0.051
"""So that an angle can be typed with one decimal."""
PRF_RANGE_HZ = (1e-3, 1e7)


@dataclass(frozen=True, eq=False, repr=False)
class Recording:
    """A sequence of frames, each (transmit, channel, sample), that are read when indexed.

    A slice is a recording of those frames, and reads none.

    Args:
        name: For messages.
        acquisition: How every frame was recorded.
        n_frames: The number of frames.
        read_frame: Returns the frame at an index.
        dtype: Of the frames.
        files: The file that describes the recording, then any others that hold its samples.
        inferred: What the files do not state, and the reader had to estimate or assume.
        adjustments: What has changed since it was read, as keys and values of `data.adjust`.
        clean: For a simulation, a full-matrix capture of the same phantom without degradation.
        part: Its name among the recordings of its file, if there are several.
        corrections: How the reader changes the stored samples, such as by pulse compression.
        prf_hz: The pulse repetition frequency that a pixel sees, which is the frame rate.
        frames_per_burst: If there may be pauses, the consecutive frames between them.
        echo_frequency_hz: What Doppler scales velocities by, if the pulse puts the echoes at
            another frequency than the acquisition's centre frequency.
        conversions: The other changes to the stored samples, by the reader or by `adjust`. Unlike
            `corrections`, a dataset's digest does not list them.
    """

    name: str
    acquisition: Acquisition
    n_frames: int
    read_frame: Callable[[int], np.ndarray]
    dtype: np.dtype
    files: tuple[Path, ...] = ()
    inferred: tuple[str, ...] = ()
    adjustments: tuple[tuple[str, Any], ...] = ()
    clean: "Recording | None" = None
    part: str = ""
    corrections: tuple[str, ...] = ()
    prf_hz: float | None = None
    frames_per_burst: int | None = None
    echo_frequency_hz: float | None = None
    conversions: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_type("acquisition", self.acquisition, Acquisition)
        require_type("n_frames", self.n_frames, int, np.integer)
        require_type("read_frame", self.read_frame, Callable)
        if self.prf_hz is not None:
            require_between("prf_hz", self.prf_hz, *PRF_RANGE_HZ, "Hz")
        if self.echo_frequency_hz is not None:
            require_between("echo_frequency_hz", self.echo_frequency_hz, 1e4, 1e9, "Hz")
        if self.frames_per_burst is not None:
            require_type("frames_per_burst", self.frames_per_burst, int, np.integer)
            require_between("frames_per_burst", self.frames_per_burst, 2, np.inf, "frames")

    def __len__(self) -> int:
        return self.n_frames

    def __repr__(self) -> str:
        transmit_count, channel_count, sample_count = self.acquisition.shape
        return (
            f"<Recording {self.name!r}: {self.n_frames} frames × {transmit_count} "
            f"{self.acquisition.transmits.kind} transmits × {channel_count} channels × "
            f"{sample_count} samples, {self.acquisition.center_frequency_hz / 1e6:.4g} MHz>"
        )

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Frame | Self:
        require_type("a frame index", index, int, np.integer, slice)
        if isinstance(index, slice):
            return self._slice_frames(index)
        index = range(self.n_frames)[index]
        frame = self.read_frame(index)
        if frame.dtype.kind in "fc" and not all(np.isfinite(traces).all() for traces in frame):
            raise InputError(f"{self.name}: frame {index} has NaN or infinite samples")
        return frame

    def __iter__(self) -> Iterator[Frame]:
        return (self[index] for index in range(self.n_frames))

    def select(
        self,
        *,
        transmits: Sequence[int] | None = None,
        channels: Sequence[int] | None = None,
        angles_deg: Sequence[float] | None = None,
    ) -> "Recording":
        """Return the recording with only some transmits or channels.

        Args:
            transmits: Indices along a frame's first axis. Negative ones count from the end.
            channels: Indices along a frame's second axis.
            angles_deg: Steering angles, in place of `transmits`.
        """
        full = self.acquisition
        if angles_deg is not None:
            if transmits is not None:
                raise InputError("give either transmits or angles_deg")
            transmits = _find_transmits_by_angle(full, angles_deg)
        index = np.ix_(
            _convert_to_indices("transmit", transmits, full.shape[0]),
            _convert_to_indices("channel", channels, full.shape[1]),
        )
        acquisition = dataclasses.replace(
            full,
            transmits=full.transmits[index[0].ravel()],
            channel_element=full.channel_element[index],
        )
        return dataclasses.replace(
            self, acquisition=acquisition, read_frame=lambda frame: self.read_frame(frame)[index]
        )

    def _slice_frames(self, selection: slice) -> Self:
        """The result has no `prf_hz` if it is reversed, or its pauses are not evenly spaced."""
        indices, burst_size = range(self.n_frames)[selection], self.frames_per_burst
        is_regular = indices.step > 0
        if burst_size and indices and indices[0] // burst_size != indices[-1] // burst_size:
            is_regular &= indices[0] % burst_size < indices.step
            burst_size, remainder = divmod(burst_size, indices.step)
            is_regular &= burst_size > 1 and not remainder
        elif burst_size:  # within one burst, which is still Doppler's default ensemble
            burst_size = max(len(indices), 2)
        return dataclasses.replace(
            self,
            n_frames=len(indices),
            read_frame=lambda index: self.read_frame(indices[index]),
            clean=None if self.clean is None else self.clean[selection],
            prf_hz=self.prf_hz / indices.step if self.prf_hz and is_regular else None,
            frames_per_burst=burst_size if is_regular else None,
        )


def _convert_to_indices(axis: str, selection: Any, count: int) -> np.ndarray:
    if selection is None:
        return np.arange(count)
    indices = convert_to_array(f"{axis}s", selection, ndim=1, dtype=int)
    for index in indices:
        require_between(f"{axis} index", index, -count, count - 1, f"{axis}s")
    if not 0 < len(indices) == len(np.unique(indices % count)):
        raise InputError(f"{axis}s is {indices.tolist()}; expected one or more distinct indices")
    return indices % count


def _find_transmits_by_angle(acquisition: Acquisition, angles_deg: Any) -> list[int]:
    recorded_deg = np.degrees(acquisition.transmits.angle_rad)
    requested_deg = convert_to_array("angles_deg", angles_deg, ndim=1)
    errors_deg = np.abs(requested_deg[:, None] - recorded_deg)
    is_match = errors_deg <= np.minimum(errors_deg.min(1, keepdims=True), ANGLE_TOLERANCE_DEG)
    if len(missing_deg := requested_deg[~is_match.any(axis=1)]):
        available = ", ".join(f"{angle:.4g}" for angle in np.unique(recorded_deg.round(2)))
        raise InputError(f"no transmit has an angle of {missing_deg[0]:g}°; there are {available}")
    return np.flatnonzero(is_match.any(axis=0)).tolist()
