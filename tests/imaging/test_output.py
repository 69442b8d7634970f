"""What `reconstruct` writes, read back by other tools."""

import dataclasses
import gc
import importlib.metadata
import json
import shutil
import tracemalloc

import av
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.signal
from PIL import Image, ImageSequence

import deepformer_jax as df
from deepformer_jax.formats.uff.writer import write_uff
from tests.support import (
    PLANE_WAVE,
    capture_error,
    create_noise_frame,
    create_recording,
    relative_error,
    run_command,
)

pytestmark = pytest.mark.xdist_group("one loop")


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    path = tmp_path_factory.mktemp("loop") / "loop.uff"
    frames = [create_noise_frame(PLANE_WAVE, seed) for seed in range(3)]
    write_uff(create_recording(PLANE_WAVE, frames), path)
    return path


@pytest.fixture(scope="module")
def images(loop):
    return df.reconstruct(df.open_recording(loop), method="das")


def write_output(loop, out, *options):
    run_command("reconstruct", loop, "--method", "das", "--out", out, *options)
    return out


@pytest.mark.parametrize(("name", "load"), [("a.npz", np.load), ("a.MAT", scipy.io.loadmat)])
def test_arrays_hold_every_frame_with_its_iq(loop, images, tmp_path, name, load):
    stored = load(write_output(loop, tmp_path / name))
    for key in ("envelope", "bmode", "iq", "x_m", "z_m"):
        np.testing.assert_array_equal(stored[key], getattr(images, key), strict=True)
    assert stored["center_frequency_hz"] == PLANE_WAVE.center_frequency_hz
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_arrays_record_what_made_them(loop, tmp_path):
    options = ("--sound-speed", 1540, "--dynamic-range", 40)
    with np.load(write_output(loop, tmp_path / "a.npz", *options)) as file:
        stored = {key: file[key].item() for key in ("method", "model", "options", "version")}
    applied = json.loads(stored["options"])
    assert (stored["method"], stored["model"]) == ("das", "")
    assert stored["version"] == importlib.metadata.version("deepformer-jax")
    assert (applied["apodization"], applied["dynamic_range_db"]) == ("rectangular", 40)
    assert (applied["keep_every"], applied["recipe"]["f_number"]) == (1, 1.5)
    assert applied["adjustments"] == [["sound_speed_m_s", 1540]]
    assert loop.parent.name not in stored["options"]
    matlab = scipy.io.loadmat(write_output(loop, tmp_path / "a.mat", *options), squeeze_me=True)
    assert matlab["options"] == stored["options"]
    with h5py.File(write_output(loop, tmp_path / "a.uff", *options)) as file:
        assert dict(file["beamformed_data"].attrs).items() >= stored.items()


def test_output_of_a_model_names_it_and_can_be_replaced(loop, images, tmp_path):
    model = df.load_model("declutter", strength=0.5)
    provenance = df.Stream(df.open_recording(loop), model=model).provenance
    changed = dataclasses.replace(images, level_change_db=images.bmode, provenance=provenance)
    for name in ("a.mat", "a.mat", "a.npz", "a.npz"):
        df.save_images(changed, tmp_path / name)
    stored = np.load(tmp_path / "a.npz")
    assert (stored["model"], stored["strength"]) == ("declutter", 0.5)


def list_frames(path):
    if path.suffix == ".mp4":
        with av.open(path) as movie:
            return np.array([frame.to_ndarray(format="gray") for frame in movie.decode(video=0)])
    with Image.open(path) as picture:
        return np.array([np.array(frame.convert("L")) for frame in ImageSequence.Iterator(picture)])


@pytest.mark.parametrize(("name", "tolerance"), [("a.png", 0.01), ("a.gif", 0.01), ("a.mp4", 0.03)])
def test_loops_show_every_frame_in_true_proportions(loop, images, tmp_path, name, tolerance):
    frames = list_frames(write_output(loop, tmp_path / name))
    assert len(frames) == 3
    height, width = frames.shape[1:]
    assert width / height == pytest.approx(np.ptp(images.x_m) / np.ptp(images.z_m), rel=0.02)
    first_line = frames[:, : images.bmode.shape[1], 0] / 255
    assert np.abs(first_line - images.bmode[..., 0]).mean() < tolerance


def test_display_options_set_depth_range_gain_and_dynamic_range(loop, images, tmp_path):
    options = ("--depth-range", 0.003, 0.008, "--lines-per-transmit", 2, "--dynamic-range", 70)
    stored = np.load(write_output(loop, tmp_path / "a.npz", *options, "--depth-gain", 4))
    rows = (images.z_m[:, 0] >= 3e-3) & (images.z_m[:, 0] <= 8e-3)
    assert relative_error(stored["envelope"][..., ::2], images.envelope[:, rows]) < 1e-5
    decibels = 20 * np.log10(stored["envelope"]) + 400 * stored["z_m"]
    expected = np.clip(1 + (decibels - decibels[..., ::2].max()) / 70, 0, 1)
    np.testing.assert_allclose(stored["bmode"], expected, atol=1e-4)


@pytest.mark.parametrize("suffix", [".npz", ".uff", ".png", ".gif", ".mp4"])
def test_memory_is_independent_of_frame_count(loop, images, tmp_path, suffix, monkeypatch):
    """Of the writers. `test_doppler` measures the memory of batched beamforming."""
    recording = df.open_recording(loop)

    def iterate_images(stream):
        for _ in range(len(stream)):
            gc.collect(0)  # so that the peak does not depend on when the collector happens to run
            yield df.Image(images.envelope[0].copy(), images.bmode[0].copy(), images.iq[0].copy())

    def measure_peak_bytes(n_frames):
        stream = df.Stream(dataclasses.replace(recording, n_frames=n_frames))
        tracemalloc.start()
        df.save_images(stream, tmp_path / f"a{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    monkeypatch.setattr(df.Stream, "__iter__", iterate_images)
    assert measure_peak_bytes(50) < 1.3 * measure_peak_bytes(5)


def test_failed_write_preserves_existing_output(loop, tmp_path):
    recording, out = df.open_recording(loop), write_output(loop, tmp_path / "a.npz")
    before = out.read_bytes()
    broken = dataclasses.replace(recording, read_frame=lambda i: recording[i] * [1, np.nan][i])
    with pytest.raises(df.InputError, match="frame 1 has NaN"):
        df.save_images(df.Stream(broken, method="das"), out)
    assert (list(tmp_path.iterdir()), out.read_bytes()) == ([out], before)


def test_output_replaces_only_output(loop, tmp_path, capsys):
    shutil.copy(loop, tmp_path / "other.uff")
    (tmp_path / "link.png").symlink_to(loop)
    np.savez(tmp_path / "samples.npz", rf=np.ones(3), envelope=1, bmode=1)
    for out in (loop, *tmp_path.iterdir()):
        assert "is not replaced" in capture_error(capsys, "reconstruct", loop, "--out", out)
    for name in ("a.uff", "a.npz", "a.mat"):
        write_output(loop, write_output(loop, tmp_path / name))


def test_directory_batch_skips_unrelated_and_corrupt_files(loop, tmp_path, capsys):
    (tmp_path / "Zoë 1").mkdir()
    for name in ("Zoë 1/a b.UFF", "twin.uff", "twin.h5"):
        shutil.copy(loop, tmp_path / name)
    (tmp_path / "cut.uff").write_bytes(loop.read_bytes()[:999])
    (tmp_path / "notes.txt").write_text("stray")
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file["kernel"] = np.ones(3)
    command = ("reconstruct", tmp_path, "--method", "das", "--format", "uff", "--out")
    for _ in range(2):
        with pytest.raises(SystemExit, match="1 of the 4"):
            run_command(*command, tmp_path / "out")
    assert "cut.uff: the file is damaged" in capsys.readouterr().err
    made = {path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.glob("out/**/*.uff")}
    assert made == {"Zoë 1/a b.uff", "twin.uff.uff", "twin.h5.uff"}
    with pytest.raises(SystemExit, match="of the 4"):
        run_command(*command, tmp_path)
    assert "is not replaced" in capsys.readouterr().err


def test_live_reconstructor_gives_the_recordings_images(loop, images):
    recording = df.open_recording(loop)
    live = df.Reconstructor(recording, method="das")
    np.testing.assert_array_equal([live(frame).bmode for frame in recording], images.bmode)
    with pytest.raises(df.InputError, match=r"must be real, with shape \(1, 32"):
        live(recording[0][:, ::2])
