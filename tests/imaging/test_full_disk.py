"""A failed write is one error that names the file. `RLIMIT_FSIZE` stands in for a full disk."""

import contextlib
import dataclasses
import functools
import gc
import re
import resource

import h5py
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax._utils import files
from deepformer_jax._utils.deferred_error_file import DeferredErrorFile
from deepformer_jax.formats.uff.writer import write_uff
from tests.support import PLANE_WAVE, create_noise_frame, create_recording

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
GRID = df.Grid.from_axes(np.linspace(0, 8e-3, 160), np.linspace(2e-3, 10e-3, 160))
BMODE = np.random.default_rng(0).random((6, *GRID.shape), np.float32)
RECORDING = create_recording(PLANE_WAVE, [create_noise_frame(PLANE_WAVE)] * 3)
save_images = functools.partial(df.save_images, df.Images(BMODE, BMODE, None, GRID, PLANE_WAVE, ()))


@contextlib.contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.mp4", "a.npz", "a.mat", "a.uff", "rf.uff"])
def test_failed_write_names_file_and_keeps_earlier_output(tmp_path, capsys, name):
    path = tmp_path / name
    write = functools.partial(write_uff, RECORDING) if name == "rf.uff" else save_images
    write(path)
    content = path.read_bytes()
    open_object_count = h5py.h5f.get_obj_count()
    message = rf"^{re.escape(str(path))} could not be written \(File too large\); [\w ]+$"
    for byte_count in (0, 3000, len(content) // 2, len(content) - 1):
        with pytest.raises(OSError, match=message), limit_file_size(byte_count):
            write(path)
    gc.collect(1)
    assert h5py.h5f.get_obj_count() <= open_object_count  # HDF5 can crash on those at exit
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)
    assert capsys.readouterr().err == ""


def test_uff_writer_reads_no_frame_after_failure(tmp_path):
    indices = []
    recording = dataclasses.replace(
        RECORDING, n_frames=100, read_frame=lambda index: indices.append(index) or RECORDING[0]
    )
    with pytest.raises(files.WriteError), limit_file_size(3000):
        write_uff(recording, tmp_path / "a.uff")
    assert len(indices) < 100


def test_hdf5_reads_back_what_the_disk_refused(tmp_path):
    expected = np.arange(100_000)
    with (
        pytest.raises(OSError, match="File too large"),
        limit_file_size(100_000),
        DeferredErrorFile(tmp_path / "a.h5") as output,
        h5py.File(output, "w") as file,
    ):
        actual = file.create_dataset("values", data=expected)[()]
    np.testing.assert_array_equal(actual, expected)


def test_error_about_another_file_names_both(tmp_path):
    message = r"output could not be written \(.*input: No such file"
    with pytest.raises(OSError, match=message), files.write_atomically(tmp_path / "output"):
        (tmp_path / "input").read_bytes()
