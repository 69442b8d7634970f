"""What `reconstruct` and `export` write, read back by other tools."""

import dataclasses
import gc
import shutil
import subprocess
import sys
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
from deepformer_jax.simulation import acoustics, phantoms
from deepformer_jax.simulation.scan import simulate
from tests.support import TINY, capture_error, relative_error, run_command

pytestmark = pytest.mark.xdist_group("one loop")
CYST = phantoms.create_cyst_phantom((1.5e-3, 6e-3), 1.5e-3, seed=0)


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    path = tmp_path_factory.mktemp("loop") / "loop.uff"
    write_uff(simulate(TINY, CYST, n_frames=3), path)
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
    assert stored["center_frequency_hz"] == TINY.center_frequency_hz
    assert [path.name for path in tmp_path.iterdir()] == [name]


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


@pytest.mark.parametrize("method", ["das", "mv", "builtin"])
def test_axial_motion_is_recovered_from_the_iq(method):
    def moving(lattice, sweep):
        return np.roll(CYST(lattice, 0.0), int(sweep > 0.5), axis=0)

    step_m = np.diff(acoustics.create_lattice(TINY).z_m)[0]
    choice = {"model": df.load_model(method)} if method == "builtin" else {"method": method}
    recording = simulate(TINY, moving, n_frames=2)
    images = df.reconstruct(recording, keep_every=2, **choice)
    frequency_hz, power = scipy.signal.periodogram(recording[0], TINY.sampling_frequency_hz)
    wavelength_m = TINY.sound_speed_m_s / np.average(frequency_hz, weights=power.sum(axis=(0, 1)))
    for lines in (slice(0, None, 2), slice(1, None, 2)):
        before, after = images.iq[:, 60:150, lines]
        moved_m = -np.angle(np.sum(after * before.conj())) * wavelength_m / (4 * np.pi)
        assert moved_m == pytest.approx(step_m, rel=0.1)


@pytest.mark.parametrize("suffix", [".npz", ".uff", ".png", ".gif", ".mp4"])
def test_memory_is_independent_of_frame_count(loop, tmp_path, suffix, monkeypatch):
    """Of the writers. `test_doppler` measures the memory of batched beamforming."""
    monkeypatch.setattr("deepformer_jax.imaging.batches.MAX_BATCH_FRAMES", 1)
    recording = df.open_recording(loop)
    frame = recording[0]

    def read_frame(_):
        gc.collect(0)  # so that the peak does not depend on when the collector happens to run
        return frame

    def peak_bytes(n_frames):
        longer = dataclasses.replace(recording, n_frames=n_frames, read_frame=read_frame)
        tracemalloc.start()
        df.save_images(df.Stream(longer, method="das"), tmp_path / f"a{suffix}")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    peak_bytes(1)
    assert peak_bytes(50) < 1.3 * peak_bytes(5)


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
    with pytest.raises(df.InputError, match=r"must be real, with shape \(24, 16"):
        live(recording[0][::2])


RUN_WITH_JAX_ALONE = """
import sys, jax, numpy
sys.modules.update(deepformer_jax=None, flax=None)
exported = jax.export.deserialize(bytearray(open("a.stablehlo", "rb").read()))
numpy.savez("image.npz", **exported.call(numpy.load("frame.npy")))
"""


@pytest.mark.parametrize("choice", [("builtin",), ("--method", "mv")])
def test_export_runs_with_jax_alone(loop, tmp_path, choice):
    out = tmp_path / "a.stablehlo"
    run_command("export", *choice, "--like", loop, "--keep-every", 2, "--out", out)
    recording = df.open_recording(loop)
    np.save(tmp_path / "frame.npy", recording[2])
    subprocess.run([sys.executable, "-c", RUN_WITH_JAX_ALONE], cwd=tmp_path, check=True)
    model = df.load_model("builtin") if choice == ("builtin",) else None
    expected = df.reconstruct(recording, model=model, method=None if model else "mv", keep_every=2)
    for name, actual in np.load(tmp_path / "image.npz").items():
        assert relative_error(actual, getattr(expected, name)[2]) < 1e-4
