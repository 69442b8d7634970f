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
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from tests.support import TINY, capture_error, run_command

pytestmark = pytest.mark.xdist_group("one loop")


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("recording") / "scan.uff"
    write_uff(
        simulate(TINY, phantoms.create_cyst_phantom((1.5e-3, 6e-3), 1.5e-3, seed=0), n_frames=3),
        path,
    )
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
    foreign_content, own_contents = foreign_path.read_bytes(), []
    command = ("reconstruct", tmp_path, "--method", "das", "--format", extension, "--out", tmp_path)
    for last_depth_m in (0.008, 0.006):
        with pytest.raises(SystemExit, match="1 of the 2"):
            run_command(*command, "--depth-range", 0.002, last_depth_m)
        assert f"{foreign_path} is not marked as output" in capsys.readouterr().err
        own_contents.append(own_path.read_bytes())
    assert own_contents[0] != own_contents[1]
    assert foreign_path.read_bytes() == foreign_content


def test_explicit_output_path_replaces_unmarked_picture(recording_path, tmp_path):
    write_foreign_file(path := tmp_path / "a.png")
    run_command("reconstruct", recording_path, "--method", "das", "--out", path)
    with Image.open(path) as picture:
        picture.verify()  # checks the CRC of every chunk
    assert files.OUTPUT_MARKER in path.read_bytes()


def test_guard_rejects_empty_files_directories_and_symlinks(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "directory").mkdir()
    (tmp_path / "symlink").symlink_to(tmp_path / "absent")
    for path in tmp_path.iterdir():
        with pytest.raises(df.InputError, match="is not replaced"):
            files.require_replaceable(path, files.has_marker, is_derived=True)


@pytest.mark.parametrize("name", ["a.onnx", "a.png", "a"])
def test_export_rejects_suffix_before_opening_inputs(tmp_path, capsys, name):
    command = ("export", tmp_path / "absent", "--like", tmp_path / "absent.uff")
    assert "ends in .stablehlo or .hlo" in capture_error(capsys, *command, "--out", tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_export_replaces_only_an_export(recording_path, tmp_path):
    recording, path = df.open_recording(recording_path), tmp_path / "a.hlo"
    other_function = jax.export.export(jax.jit(lambda x: {"y": x}))(1.0).serialize()
    for content in (b"HloModule notes", np.random.default_rng(0).bytes(999), other_function):
        path.write_bytes(content)
        with pytest.raises(df.InputError, match="is not replaced"):
            df.export_reconstructor(recording, path, method="das")
        assert path.read_bytes() == content
    path.unlink()
    df.export_reconstructor(recording, path, method="das")
    first_export = path.read_bytes()
    df.export_reconstructor(recording, path, method="das", dynamic_range_db=40.0)
    assert path.read_bytes() != first_export
