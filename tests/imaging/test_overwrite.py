"""Output replaces earlier output, and never a file that another program wrote."""

import shutil

import av
import h5py
import jax
import numpy as np
import pytest
import scipy.io
from PIL import Image

import deepformer_jax as df
from deepformer_jax._utils import files
from deepformer_jax.formats.uff.writer import write_uff
from tests.support import (
    PLANE_WAVE,
    capture_error,
    create_noise_frame,
    create_recording,
    run_command,
)

pytestmark = pytest.mark.xdist_group("one loop")


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "scan.uff"
    frames = [create_noise_frame(PLANE_WAVE, seed) for seed in range(3)]
    write_uff(create_recording(PLANE_WAVE, frames), path)
    return path


def write_foreign_file(path):
    """Writes a valid file, with the same structure as our output, through another library."""
    arrays = {"envelope": np.ones((2, 2)), "bmode": np.ones((2, 2))}
    match path.suffix:
        case ".png" | ".gif":
            Image.new("L", (8, 8)).save(path)
        case ".npz":
            np.savez(path, **arrays)
        case ".mat":
            scipy.io.savemat(path, arrays)
        case ".uff":
            with h5py.File(path, "w") as file:
                file.create_group("beamformed_data").attrs["class"] = "uff.beamformed_data"
        case ".mp4":
            with av.open(path, "w") as movie:
                stream = movie.add_stream("h264", 20)
                movie.mux(stream.encode(av.VideoFrame(64, 64, "yuv420p")) + stream.encode())


@pytest.mark.parametrize("extension", ["png", "gif", "mp4", "npz", "mat", "uff"])
def test_directory_output_replaces_only_marked_files(recording_path, tmp_path, capsys, extension):
    for name in ("a.h5", "b.h5"):
        shutil.copy(recording_path, tmp_path / name)
    foreign_path, own_path = tmp_path / f"a.{extension}", tmp_path / f"b.{extension}"
    write_foreign_file(foreign_path)
    foreign_content, own_inodes = foreign_path.read_bytes(), []
    command = ("reconstruct", tmp_path, "--method", "das", "--format", extension, "--out", tmp_path)
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 of the 2"):
            run_command(*command)
        assert f"{foreign_path} is not marked as output" in capsys.readouterr().err
        own_inodes.append(own_path.stat().st_ino)
    assert own_inodes[0] != own_inodes[1]
    assert foreign_path.read_bytes() == foreign_content


def test_explicit_output_path_replaces_unmarked_picture(recording_path, tmp_path):
    write_foreign_file(path := tmp_path / "a.png")
    run_command("reconstruct", recording_path, "--method", "das", "--out", path)
    with Image.open(path) as picture:
        picture.verify()  # checks the CRC of every chunk
    assert files.OUTPUT_MARKER in path.read_bytes()


@pytest.mark.parametrize("name", ["a.onnx", "a.png", "a"])
def test_export_rejects_suffix_before_opening_inputs(tmp_path, capsys, name):
    command = ("export", tmp_path / "absent", "--like", tmp_path / "absent.uff")
    assert "ends in .stablehlo or .hlo" in capture_error(capsys, *command, "--out", tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_export_keeps_other_files(recording_path, tmp_path):
    recording, path = df.open_recording(recording_path), tmp_path / "a.hlo"
    other_function = jax.export.export(jax.jit(lambda x: {"y": x}))(1.0).serialize()
    for content in (b"HloModule notes", np.random.default_rng(0).bytes(999), other_function):
        path.write_bytes(content)
        with pytest.raises(df.InputError, match="is not replaced"):
            df.export_reconstructor(recording, path, method="das")
        assert path.read_bytes() == content
