"""Bare arrays, described by a YAML file."""

import json
import re
import tracemalloc

import h5py
import numpy as np
import pytest
import scipy.io

from deepformer_jax import InputError, cli, open_recording
from deepformer_jax._utils.yaml_settings import list_keys
from deepformer_jax.datasets.sources import open_recorded_sources
from deepformer_jax.formats.bare import sidecar
from tests.formats import matlab_files
from tests.formats.bare_files import (
    ANGLES,
    ARRAYS_DOC,
    CONTAINERS,
    get_documented_sidecar,
    write_container,
    write_sidecar,
)
from tests.formats.point_files import (
    write_zea,
)
from tests.formats.verasonics_files import create_workspace
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    SAMPLING_HZ,
    SPEED_M_S,
    create_point_frame,
)

ECHOES = np.concatenate(
    [create_point_frame((x_m, 9e-3), analytic=True) for x_m in (-1e-3, 0, 1e-3)]
)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("seed", range(3))
def test_frames_are_independent_of_axis_order_and_dtype(tmp_path, container, seed):
    random = np.random.default_rng([seed, CONTAINERS.index(container)])
    sizes = {
        "frame": random.integers(1, 4),
        "transmit": 3,
        "channel": 32,
        "sample": random.integers(9, 40),
    }
    components = random.integers(-2000, 2000, (*sizes.values(), 2))
    dtype = random.choice(["<i2", ">i2", "<i4", "<f4", ">f8"])
    expected, axes = components @ [1, 1j * (seed % 3 > 0)], [*sizes, "iq"][: 4 + (seed % 3 == 2)]
    stored = [components[..., 0].astype(dtype), expected, components.astype(dtype)][seed % 3]
    order = random.permutation(len(axes))
    stored = np.array(stored.transpose(order), order=random.choice(["C", "F"]))
    path = write_container(tmp_path, container, {"first": np.ones(3), "rf": stored})
    recording = open_recording(write_sidecar(path, axes=[axes[axis] for axis in order]))
    np.testing.assert_array_equal(list(recording), expected)
    assert (recording.dtype, recording.acquisition.is_iq) == (recording[0].dtype, seed % 3 > 0)


@pytest.mark.parametrize(("container", "name"), [("h5", "f_{frame}/t{transmit}"), ("7.mat", None)])
def test_numbered_arrays_are_joined_in_numerical_order(tmp_path, container, name):
    frames = np.random.default_rng(0).integers(-99, 99, (11, 3, 32, 8))
    if name:
        arrays = {
            f"f_{frame + 1}/t{transmit:02}": frames[frame, transmit]
            for frame, transmit in np.ndindex(11, 3)
        }
    else:
        arrays = {"cells": tuple(map(tuple, frames))}
    path = write_container(tmp_path, container, arrays)
    write_sidecar(path, array=name or "cells/{frame}/{transmit}", axes=["channel", "sample"])
    np.testing.assert_array_equal(list(open_recording(path)), frames)
    if name:
        del arrays["f_4/t01"]
        with pytest.raises(InputError, match="f_4/t01 is missing"):
            open_recording(write_container(tmp_path, container, arrays))


@pytest.mark.parametrize("container", ["npy", "npz", "h5", "7.3.mat"])
def test_reading_one_frame_bounds_memory(tmp_path, container):
    frames = np.ones((200, 3, 32, 256), np.int16)
    axes = ["frame", "transmit", "channel", "sample"]
    path = write_sidecar(write_container(tmp_path, container, {"rf": frames}), axes=axes)
    open_recording(path)
    tracemalloc.start()
    open_recording(path)[150]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < frames.nbytes / 10


def test_modified_file_invalidates_cache(tmp_path):
    for value in (1, 2):
        path = write_sidecar(write_container(tmp_path, "7.mat", {"rf": np.full((3, 32, 9), value)}))
        assert open_recording(path)[0].max() == value


def test_separate_i_and_q_arrays_are_baseband_iq(tmp_path):
    iq = ECHOES * np.exp(-2j * np.pi * CENTER_HZ * np.arange(512) / SAMPLING_HZ)
    arrays = {"I": iq.real, "Q": iq.imag, "angles": np.degrees(ANGLES)}
    transmits = {"kind": "plane-wave", "angle_deg": "angles", "first_sample_s": 1e-6}
    path = write_container(tmp_path, "npz", arrays)
    recording = open_recording(
        write_sidecar(path, array="I", imaginary_array="Q", transmits=transmits)
    )
    np.testing.assert_allclose(recording[0], iq, atol=1e-6)
    assert recording.acquisition.modulation_frequency_hz == CENTER_HZ
    np.testing.assert_allclose(recording.acquisition.transmits.angle_rad, ANGLES)
    np.testing.assert_allclose(recording.acquisition.transmits.first_sample_s, 1e-6)


@pytest.mark.parametrize(
    ("transmits", "lead_m"),
    [
        (
            {"kind": "plane-wave", "angle_rad": ANGLES.tolist()},
            ELEMENT_X_M[-1] * abs(np.sin(ANGLES)),
        ),
        ({"kind": "single-element"}, 0),
        ({"kind": "diverging", "focus_m": 8e-3}, 0),
        (
            {"kind": "focused", "focus_m": 8e-3, "aperture_m": 15 * PITCH_M},
            np.hypot(8e-3, 7 * PITCH_M) - 8e-3,
        ),
    ],
)
def test_first_firing_precedes_time_zero_by_the_wavefront_path(tmp_path, transmits, lead_m):
    """`lead_m` is how far the wave travels from the first element's firing to its origin."""
    origins = {} if "angle_rad" in transmits else {"origin_x_m": ELEMENT_X_M[2::13].tolist()}
    keys = transmits | origins | {"time_zero": "first-firing", "first_sample_s": 1e-6}
    path = write_sidecar(write_container(tmp_path, "npy", {"rf": ECHOES.real}), transmits=keys)
    actual = open_recording(path).acquisition.transmits
    assert actual.kind == transmits["kind"]
    np.testing.assert_allclose(actual.origin_x_m, origins.get("origin_x_m", 0), atol=1e-12)
    np.testing.assert_allclose(actual.first_sample_s, 1e-6 - lead_m / SPEED_M_S)


def test_walking_aperture_maps_channels_to_elements(tmp_path):
    arrays = {"rf": ECHOES.real[:, :4], "first": [-2, 5, 29], "start": [1e-6, 2e-6, 3e-6]}
    arrays |= {"x": ELEMENT_X_M + 0.1, "lines": ELEMENT_X_M[[0, 7, 31]] + 0.1}
    transmits = {"kind": "focused", "focus_m": 8e-3, "origin_x_m": "lines"}
    transmits |= {"first_element": "first", "first_sample_s": "start"}
    probe = {"elements": 32, "element_x_m": "x"}
    path = write_sidecar(write_container(tmp_path, "npz", arrays), probe=probe, transmits=transmits)
    actual = open_recording(path).acquisition
    assert actual.channel_element.tolist() == [[-1, -1, 0, 1], [5, 6, 7, 8], [29, 30, 31, -1]]
    np.testing.assert_allclose(actual.probe.element_x_m, ELEMENT_X_M)
    np.testing.assert_allclose(actual.transmits.origin_x_m, ELEMENT_X_M[[0, 7, 31]])
    np.testing.assert_allclose(actual.transmits.first_sample_s, arrays["start"])
    np.testing.assert_allclose(actual.transmits.focus_m, 8e-3)


def test_documented_cubdl_sidecar_reads_samples_and_geometry(tmp_path):
    start_s = np.array([2e-6, 3e-6, 1e-6])
    arrays = {
        "channel_data": ECHOES.real,
        "sampling_frequency": [[SAMPLING_HZ]],
        "modulation_frequency": [[CENTER_HZ]],
        "start_time": start_s[None],
        "element_positions": np.outer([1, 0, 0], ELEMENT_X_M),
        "transmit_direction": np.outer([1, 0], ANGLES),
    }
    (tmp_path / "scan.yaml").write_text(get_documented_sidecar("OSL010.yaml").replace("128", "32"))
    recording = open_recording(write_container(tmp_path, "h5", arrays))
    actual = recording.acquisition
    np.testing.assert_allclose(recording[0], ECHOES.real, atol=1e-6)
    np.testing.assert_allclose(actual.probe.element_x_m, ELEMENT_X_M)
    np.testing.assert_allclose(actual.transmits.angle_rad, ANGLES)
    np.testing.assert_allclose(actual.transmits.first_sample_s, start_s)
    assert (actual.sampling_frequency_hz, actual.center_frequency_hz) == (SAMPLING_HZ, CENTER_HZ)


def open_linked_recording(data, name, directory):
    path = directory / name
    path.symlink_to(data / name)
    path.with_suffix(".yaml").write_text(get_documented_sidecar(f"{path.stem}.yaml"))
    return open_recording(path)


def test_measured_disk_matches_scipy_samples_and_zea_geometry(data, tmp_path):
    recording = open_linked_recording(data, "PWI_disk.mat", tmp_path)
    stored = scipy.io.loadmat(data / "PWI_disk.mat")["RF"]
    np.testing.assert_array_equal(list(recording), stored.T[:, None])
    actual = recording.acquisition
    expected = open_recording(data / "disk_planewave.zea.hdf5").acquisition
    np.testing.assert_allclose(actual.probe.element_x_m, expected.probe.element_x_m, atol=1e-7)
    assert actual.transmits.first_sample_s == pytest.approx(expected.transmits.first_sample_s)
    for key in ("center_frequency_hz", "sound_speed_m_s"):
        assert getattr(actual, key) == pytest.approx(getattr(expected, key))


def test_measured_muscle_matches_h5py_samples(data, tmp_path):
    with h5py.File(data / "muscle_in_vivo.hdf5") as file:
        expected = [[file[f"data/rf_data/frame_{number}/shot_1"][()]] for number in (1, 2)]
    actual = list(open_linked_recording(data, "muscle_in_vivo.hdf5", tmp_path))
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_completed_inspect_template_is_valid(tmp_path, capsys):
    frames = np.random.default_rng(0).normal(size=(2, 100, 32))
    path = write_container(tmp_path, "h5", {"run7/f1": frames[0], "run7/f2": frames[1], "fs": 25e6})
    (tmp_path / "scan.yaml").touch()  # Shell redirection creates the file first.
    with pytest.raises(SystemExit, match="1"):
        cli.main(["inspect", str(path)])
    text, error = capsys.readouterr()
    assert re.search(r"run7/f2 +\(100, 32\)\n#   fs +25000000\n", text)
    assert re.fullmatch(r"error: .*scan\.h5: .*scan\.yaml\n", error)
    with pytest.raises(SystemExit, match="1"):
        cli.main(["inspect", str(path), "--json"])
    assert json.loads(capsys.readouterr().out)["arrays"]["run7/f1"] == [100, 32]

    (tmp_path / "scan.yaml").write_text(text.replace("pitch_m:", "pitch_m: 2e-4"))
    np.testing.assert_allclose(list(open_recording(path)), frames.mT[:, None], rtol=1e-6)


def test_only_full_name_sidecar_overrides_embedded_metadata(tmp_path):
    path = write_zea(tmp_path / "scan.h5", iq=True)
    axes = ["frame", "transmit", "sample", "channel", "iq"]
    write_sidecar(path, array="tracks/track_0/data/raw_data", axes=axes)
    assert open_recording(path).files == (path,)
    full_name_sidecar = (tmp_path / "scan.yaml").rename(tmp_path / "scan.h5.yaml")
    assert open_recording(path).files == (full_name_sidecar, path)


def test_directory_scan_finds_arrays_and_tracks_sidecars(tmp_path):
    path = write_sidecar(write_container(tmp_path, "npy", {"rf": ECHOES.real}))
    matlab_files.save_variables(tmp_path / "Verasonics.MAT", create_workspace())
    matlab_files.save_variables(tmp_path / "labels.mat", {"mask": np.ones(3)})
    np.savez(tmp_path / "scan.npz", envelope=[1], bmode=[1])  # from `reconstruct`
    (tmp_path / "other").mkdir()
    np.save(tmp_path / "other/twin.npy", -ECHOES.real)
    (tmp_path / "other/twin.yaml").symlink_to(tmp_path / "scan.yaml")
    before = open_recorded_sources(tmp_path)
    assert [source.name for source in before] == ["Verasonics.MAT", "other/twin.npy", "scan.npy"]
    write_sidecar(path, sound_speed_m_s=1500)
    digest_matches = [
        old_source.digest == new_source.digest
        for old_source, new_source in zip(before, open_recorded_sources(tmp_path), strict=True)
    ]
    assert digest_matches == [True, False, False]


def test_docs_list_every_sidecar_key():
    assert [key for key in list_keys(sidecar.Sidecar) if f"`{key}" not in ARRAYS_DOC] == []


PLANE = {"kind": "plane-wave", "angle_rad": 0}
FOCUSED = {"kind": "focused", "origin_x_m": [-1e-3, 0, 1e-3], "focus_m": 0.02}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"probe": {"elements": 32, "pich_m": 2e-4}}, "did you mean probe.pitch_m?"),
        ({"focus_m": 0.02}, "did you mean transmits.focus_m?"),
        ({"array": "RF"}, "no array RF; its largest are rf"),
        ({"axes": ["channel", "sample"]}, "axes names 2 axes, but rf has shape (3, 32, 64)"),
        ({"axes": ["transmit", "sample", "channel"]}, "64 channels, but the probe has 32"),
        ({"axes": ["frame", "transmit", "sample"]}, "beamformed"),
        ({"axes": ["iq", "channel", "sample"]}, "iq axis has length 3; expected 2"),
        ({"sampling_frequency_hz": 25}, "sampling frequency is 25 Hz"),
        ({"center_frequency_hz": "5 MHz"}, "'5 MHz' is neither a number in SI units"),
        ({"center_frequency_hz": None}, "center_frequency_hz: a value is required"),
        ({"modulation_frequency_hz": 5e6}, "must be zero for real samples"),
        ({"sound_speed_m_s": 1.54}, "sound speed is 1.54 m/s"),
        ({"probe": {"elements": 32, "pitch_m": 0.2}}, "element pitch is 0.2 m"),
        ({"probe": {"elements": 64, "pitch_m": 2e-4}}, "give transmits.first_element"),
        ({"transmits": {"kind": "plane-wave"}}, "of each of the 3 transmits"),
        ({"transmits": PLANE | {"angle_rad": [0, 0.1]}}, "angle_rad has 2 numbers, not 3"),
        ({"transmits": PLANE | {"angle_rad": [-10, 0, 10]}}, "were degrees meant?"),
        ({"transmits": PLANE | {"first_sample_s": 9.95}}, "first sample time is 9.95 s"),
        ({"transmits": FOCUSED | {"focus_m": 20}}, "were millimetres meant?"),
        ({"transmits": PLANE | {"angle_rad": {"first": 0, "last": 10**29}}}, "were degrees meant?"),
        ({"transmits": FOCUSED | {"origin_x_m": [-0.2, 0, 0.2]}}, "were millimetres meant?"),
        ({"transmits": FOCUSED | {"focus_m": None}}, "focused transmits need focus_m"),
    ],
)
def test_invalid_sidecar_value_is_named(tmp_path, changes, message):
    path = write_sidecar(write_container(tmp_path, "npz", {"rf": np.ones((3, 32, 64))}), **changes)
    with pytest.raises(InputError, match=rf"scan\.npz: .*{re.escape(message)}"):
        open_recording(path)
