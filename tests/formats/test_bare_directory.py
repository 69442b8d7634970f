"""A recording with one file for each transmit or frame."""

import json

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.sources import open_recorded_sources
from deepformer_jax.formats import find_recordings
from deepformer_jax.imaging.output import check_destination
from tests.formats.bare_files import ANGLES, CONTAINERS, write_container, write_sidecar
from tests.support import capture_error, create_point_frame, run_command

FRAMES = np.random.default_rng(0).integers(-99, 99, (11, 3, 32, 8))
TRACE_AXES = ["channel", "sample"]


def write_files(directory, container, arrays, first_number=1):
    """Write `shot_N` files, and return the sidecar's `array` with %s for the number."""
    directory.mkdir(parents=True, exist_ok=True)
    for number, values in enumerate(arrays, first_number):
        path = write_container(directory, container, {"rf": values})
        path.rename(directory / f"shot_{number}{path.suffix}")
    return f"shot_%s{path.suffix}" + "/rf" * (container != "npy")


def describe_directory(directory, **keys):
    write_sidecar(directory / "directory", **{"axes": TRACE_AXES} | keys)
    return directory


def write_shots(directory, frame=FRAMES[0], **keys):
    pattern = write_files(directory, "7.mat", frame)
    return describe_directory(directory, **{"array": pattern % "{transmit}"} | keys)


@pytest.mark.parametrize("container", CONTAINERS)
def test_file_for_each_transmit_is_joined_in_numerical_order(tmp_path, container):
    pattern = write_files(tmp_path, container, FRAMES.swapaxes(0, 1), first_number=9)
    describe_directory(tmp_path, array=pattern % "{transmit}", axes=["frame", *TRACE_AXES])
    recording = df.open_recording(tmp_path)
    np.testing.assert_array_equal(list(recording), FRAMES)
    assert [file.stem for file in recording.files] == ["directory", "shot_9", "shot_10", "shot_11"]


def test_file_for_each_frame_is_joined_in_numerical_order(tmp_path):
    pattern = write_files(tmp_path, "h5", FRAMES)
    describe_directory(tmp_path, array=pattern % "{frame}", axes=["transmit", *TRACE_AXES])
    np.testing.assert_array_equal(list(df.open_recording(tmp_path)), FRAMES)


def test_subdirectories_can_be_numbered(tmp_path):
    for index, frame in enumerate(FRAMES[:2]):
        write_files(tmp_path / f"frame{index}", "npy", frame)
    describe_directory(tmp_path, array="frame{frame}/shot_{transmit}.npy")
    np.testing.assert_array_equal(list(df.open_recording(tmp_path)), FRAMES[:2])


def test_inspect_drafts_the_sidecar_and_then_describes_the_recording(tmp_path, capsys):
    frame = np.concatenate([create_point_frame((x_m, 5e-3)) for x_m in (-2e-3, 0, 2e-3)])
    write_files(tmp_path, "7.mat", frame)
    np.savez(tmp_path / "setup.npz", fs=25e6, pitch=2e-4, angles_rad=ANGLES)
    with pytest.raises(df.InputError, match=r"directory\.yaml is missing"):
        df.open_recording(tmp_path)
    with pytest.raises(SystemExit, match="1"):
        run_command("inspect", tmp_path)
    (tmp_path / "directory.yaml").write_text(capsys.readouterr().out)
    run_command("inspect", tmp_path, "--json")
    assert json.loads(capsys.readouterr().out)["n_transmits"] == 3
    recording = df.open_recording(tmp_path)
    np.testing.assert_allclose(recording[0], frame, atol=1e-6)
    np.testing.assert_array_equal(recording.acquisition.transmits.angle_rad, ANGLES)


def test_directory_of_recordings_is_not_one_recording(tmp_path):
    write_sidecar(write_container(tmp_path, "npy", {"rf": FRAMES[0]}))
    with pytest.raises(df.InputError, match="is a directory; pass one of its files"):
        df.open_recording(tmp_path)


def test_reconstruct_takes_the_directory_as_one_recording(tmp_path, capsys):
    directory = write_shots(tmp_path / "scan")
    content = (directory / "shot_3.mat").read_bytes()
    message = capture_error(capsys, "reconstruct", directory, "--out", directory / "shot_3.mat")
    assert "is not replaced" in message
    assert (directory / "shot_3.mat").read_bytes() == content
    assert find_recordings(tmp_path) == [directory]


def test_parameter_file_is_protected_even_if_it_resembles_output(tmp_path):
    np.savez(tmp_path / "setup.npz", envelope=1, bmode=1, sound_speed_m_s=1500)
    recording = df.open_recording(
        write_shots(tmp_path, sound_speed_m_s="setup.npz/sound_speed_m_s")
    )
    with pytest.raises(df.InputError, match="is not replaced"):
        check_destination(tmp_path / "setup.npz", recording.files)


def test_digest_covers_exactly_the_files_that_are_read(tmp_path):
    directory = tmp_path / "anna/neck/scan"
    write_shots(directory, transmits={"kind": "plane-wave", "angle_rad": "angles.npy[0]"})
    digests = []
    for name, values in [("angles", [ANGLES]), ("notes", [1]), ("angles", [-ANGLES]), (None, 0)]:
        if name:
            np.save(directory / name, values)
        else:
            write_files(directory, "7.mat", FRAMES[1, :1], first_number=3)
        (source,) = open_recorded_sources(tmp_path)
        digests.append(source.digest)
    assert [digests.index(digest) for digest in digests] == [0, 0, 2, 3]
    assert (source.name, source.subject, source.anatomy) == ("anna/neck/scan", "anna", "neck")
    np.testing.assert_array_equal(source.reopen()[0], [*FRAMES[0, :2], FRAMES[1, 0]])
    (alone,) = open_recorded_sources(directory)
    assert (alone.name, alone.digest) == ("scan", source.digest)


def test_missing_file_is_not_hidden_by_a_span(tmp_path):
    transmits = {"kind": "plane-wave", "angle_deg": {"first": -9, "last": 9}}
    write_shots(tmp_path, FRAMES[:4, 0], transmits=transmits)
    (tmp_path / "shot_3.mat").unlink()
    with pytest.raises(df.InputError, match=r"skips from 2 to 4, but transmits\.angle_deg"):
        df.open_recording(tmp_path)


def test_frames_with_a_missing_file_have_no_rate(tmp_path, log):
    keys = {"array": "shot_{frame}.mat/rf", "transmits": {"kind": "plane-wave"}, "prf_hz": 1e3}
    write_shots(tmp_path, FRAMES[:4, 0], **keys)
    assert df.open_recording(tmp_path).prf_hz == 1e3
    (tmp_path / "shot_3.mat").unlink()
    assert df.open_recording(tmp_path).prf_hz is None
    assert "{frame} skips from 2 to 4" in log.text


def test_truncated_file_is_named(tmp_path):
    path = write_shots(tmp_path) / "shot_3.mat"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(df.InputError, match=r"shot_3\.mat: .*truncated"):
        df.open_recording(tmp_path)


def test_array_outside_the_directory_is_not_read(tmp_path):
    np.save(tmp_path / "other.npy", FRAMES[0, 0])
    with pytest.raises(df.InputError, match=r"no array \.\./other\.npy"):
        df.open_recording(write_shots(tmp_path / "scan", array="../other.npy"))
