"""Images as numbers, for NumPy, MATLAB and USTB."""

import contextlib
import math
import tempfile
import zipfile
from collections.abc import Callable, Generator
from pathlib import Path

import numpy as np
import scipy

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.files import OUTPUT_MARKER
from deepformer_jax.imaging.doppler import DopplerImages, DopplerStream
from deepformer_jax.imaging.output import uff
from deepformer_jax.imaging.stream import Images, Stream

MAX_MATLAB_PIXELS = 2**28 - 2**10
"""Its version 5 files hold 2 GiB in a variable."""
MATLAB_HEADER_TEXT = (b"MATLAB 5.0 MAT-file, " + OUTPUT_MARKER).ljust(116)

ImageSequence = Images | Stream | DopplerImages | DopplerStream


def write_npz(images: ImageSequence, path: Path, **scalars: float) -> None:
    with (
        write_npy_files(images, path.parent, **scalars) as arrays,
        zipfile.ZipFile(path, "w") as archive,
    ):
        archive.comment = OUTPUT_MARKER
        for array in arrays:
            archive.write(array, array.name)


def write_mat(images: ImageSequence, path: Path, **scalars: float) -> None:
    if (pixel_count := len(images) * math.prod(images.grid.shape)) > MAX_MATLAB_PIXELS:
        raise InputError(
            f"{path.name}: the pixel count is {pixel_count}, above MATLAB's limit of "
            f"{MAX_MATLAB_PIXELS}; use .npz"
        )
    with write_npy_files(images, path.parent, **scalars) as arrays, path.open("wb") as file:
        for array in arrays:
            scipy.io.savemat(file, {array.stem: np.load(array, mmap_mode="r")})
        file.seek(0)
        file.write(MATLAB_HEADER_TEXT)


@contextlib.contextmanager
def write_npy_files(
    images: ImageSequence, directory: Path, **scalars: float
) -> Generator[list[Path]]:
    """Both formats hold one array after another, and a stream yields a frame of each at a time."""
    constants = {
        "x_m": images.grid.x_m,
        "z_m": images.grid.z_m,
        "center_frequency_hz": images.acquisition.center_frequency_hz,
        "sound_speed_m_s": images.acquisition.sound_speed_m_s,
        **scalars,
    }
    with tempfile.TemporaryDirectory(dir=directory) as temporary_path:
        for name, value in constants.items():
            _append_values(Path(temporary_path, f"{name}.npy"), np.asarray(value, float))
        for name, value in (images.provenance or {}).items():
            _append_values(Path(temporary_path, f"{name}.npy"), np.asarray(value))
        for image in images:
            for name, values in image.get_arrays().items():
                _append_values(Path(temporary_path, f"{name}.npy"), values, len(images))
        yield sorted(Path(temporary_path).iterdir())


def _append_values(path: Path, values: np.ndarray, *leading_shape: int) -> None:
    """Append to an NPY file. Unlike `np.save`, a failed write raises the system's error."""
    with path.open("ab") as file:
        if not file.tell():
            shape = (*leading_shape, *values.shape)
            header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(values.tobytes())


WRITERS: dict[str, Callable[..., None]] = {".npz": write_npz, ".mat": write_mat, ".uff": uff.write}
