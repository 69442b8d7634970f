"""The sidecar that `inspect` drafts for bare arrays."""

import functools

import h5py
import numpy as np
import pytest

from deepformer_jax import open_recording
from deepformer_jax._utils import yaml_settings
from deepformer_jax.acquisition.subsampling import Subsampling, subsample
from deepformer_jax.formats.draft import create_sidecar_draft
from tests.formats.bare_files import get_documented_sidecar, write_container
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    SAMPLING_HZ,
    SPEED_M_S,
    create_pulse_echoes,
)

ANGLES_RAD = np.radians([-12, -6, 0, 6, 12])
BASEBAND = np.exp(-2j * np.pi * CENTER_HZ / SAMPLING_HZ * np.arange(512))


@functools.cache
def create_plane_wave_scan():
    """Return analytic (transmit, channel, sample) echoes of 40 scatterers."""
    random = np.random.default_rng(0)
    x_m, z_m = random.uniform([-6e-3, 2e-3], [6e-3, 14e-3], (40, 2)).T[..., None, None]
    transmit_m = x_m * np.sin(ANGLES_RAD)[:, None] + z_m * np.cos(ANGLES_RAD)[:, None]
    arrival_s = (transmit_m + np.hypot(ELEMENT_X_M - x_m, z_m)) / SPEED_M_S
    return np.tensordot(random.normal(size=40), create_pulse_echoes(arrival_s), 1)


def create_frames(count, seed=0):
    """Return (frame, transmit, channel, sample) echoes of a still scene, with noise at −20 dB."""
    scan = create_plane_wave_scan()
    return scan + 0.1 * scan.std() * np.random.default_rng(seed).normal(size=(count, *scan.shape))


def draft_keys(directory, container, arrays):
    path = write_container(directory, container, arrays)
    return yaml_settings.parse(create_sidecar_draft(path)["yaml"])


def open_drafted_recording(path):
    path.with_suffix(".yaml").write_text(create_sidecar_draft(path)["yaml"])
    return open_recording(path)


@pytest.mark.parametrize("seed", range(9))
def test_axes_are_found_in_any_order_without_metadata(tmp_path, seed):
    random = np.random.default_rng(seed)
    values, axes = (
        create_frames(random.integers(3, 8), seed),
        ["frame", "transmit", "channel", "sample"],
    )
    if seed % 3 < 2:
        values = values.take(0, axis=seed % 3)
        del axes[seed % 3]
    iq = values * BASEBAND
    values = [values.real, iq, np.stack([iq.real, iq.imag], axis=-1)][seed // 3]
    order = random.permutation(values.ndim)
    keys = draft_keys(tmp_path, "npy", {"rf": values.transpose(order)})
    assert keys["axes"] == [[*axes, "iq"][axis] for axis in order]


def test_sample_axis_need_not_be_the_longest(tmp_path):
    frames = create_frames(1)[0, 2, :, 128:384].real + np.zeros((300, 1, 1))
    rf = np.rint(100 * frames + 2048).astype(np.uint16)
    assert draft_keys(tmp_path, "npy", {"rf": rf})["axes"] == ["frame", "channel", "sample"]


def test_numbered_samples_are_chosen_over_larger_arrays(tmp_path):
    scan, random = create_plane_wave_scan().real, np.random.default_rng(0)
    arrays = {f"frame_1/shot_{index + 1}": traces for index, traces in enumerate(scan)}
    arrays |= {"table": random.normal(size=(200, 200)), "preview": random.rayleigh(size=(500, 400))}
    assert draft_keys(tmp_path, "h5", arrays)["array"] == "frame_1/shot_{transmit}"


@pytest.mark.parametrize("axis", ["frame", "transmit"])
def test_unnamed_cells_are_labelled_by_their_echoes(tmp_path, axis):
    cells = create_frames(5).real.take(0, axis=int(axis == "frame"))
    assert draft_keys(tmp_path, "7.mat", {"data": tuple(cells)})["array"] == f"data/{{{axis}}}"


def test_arrays_under_more_groups_than_the_search_limit_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr("deepformer_jax.formats.draft.MAX_MEMBERS", 80)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["frame0/rf"] = create_plane_wave_scan()[0].real
        for index in range(1, 100):
            file[f"frame{index}"] = file["frame0"]
    assert '"frame{frame}/rf"' in create_sidecar_draft(tmp_path / "scan.h5")["yaml"]


def create_public_layout(name):
    """Return a container, and arrays under the names and units of a public dataset or tool."""
    scan, geometry_m = create_plane_wave_scan(), np.outer([1, 0, 0], ELEMENT_X_M)
    delays_s = np.outer(np.sin(ANGLES_RAD), ELEMENT_X_M) / SPEED_M_S
    must = {"fs": SAMPLING_HZ, "fc": CENTER_HZ, "pitch": PITCH_M, "width": 0.9 * PITCH_M}
    layouts = {
        "cubdl": {"channel_data": scan.real, "beamformed_data": np.ones((900, 300))}
        | {"sampling_frequency": [[SAMPLING_HZ]], "modulation_frequency": [[CENTER_HZ]]}
        | {"element_positions": geometry_m, "transmit_direction": np.outer([1, 0], ANGLES_RAD)},
        "picmus": {"data/real": (scan * BASEBAND).real, "data/imag": (scan * BASEBAND).imag}
        | {"sampling_frequency": SAMPLING_HZ, "modulation_frequency": CENTER_HZ}
        | {"probe_geometry": geometry_m, "angles_rad": ANGLES_RAD},
        "must": {"RF": scan.real.T, "param": must | {"TXdelay": delays_s}},
        "lab units": {"RcvData": scan.real.reshape(5, 32, 512).transpose(0, 2, 1).reshape(-1, 32)}
        | {"samplingRateMHz": 25.0, "pitch_mm": 0.2, "steerAngles": np.degrees(ANGLES_RAD)},
    }
    return "h5" if name in ("cubdl", "picmus") else "7.mat", layouts[name]


@pytest.mark.parametrize("name", ["cubdl", "picmus", "must", "lab units"])
def test_unedited_draft_describes_public_layout(tmp_path, name):
    recording = open_drafted_recording(write_container(tmp_path, *create_public_layout(name)))
    actual, scan = recording.acquisition, create_plane_wave_scan()
    expected = scan * BASEBAND if name == "picmus" else scan.real
    np.testing.assert_allclose(recording[0], expected, atol=1e-5)
    np.testing.assert_allclose(actual.probe.element_x_m, ELEMENT_X_M, atol=1e-9)
    np.testing.assert_allclose(actual.transmits.angle_rad, ANGLES_RAD, atol=1e-5)
    assert actual.sampling_frequency_hz == SAMPLING_HZ
    assert actual.center_frequency_hz == pytest.approx(CENTER_HZ, rel=0.05)


def draft_parameters(directory, parameters):
    """Return the drafted keys of five plane waves, without their sections."""
    rf = create_plane_wave_scan().real[..., :256]
    keys = draft_keys(directory, "h5", {"rf": rf, "n_transmits": 5} | parameters)
    return keys | keys["probe"] | keys["transmits"]


@pytest.mark.parametrize(
    ("key", "parameters", "expected"),
    [
        ("sound_speed_m_s", {"vel_max": 0.5, "param/c": 1480}, "param/c"),
        ("sound_speed_m_s", {"c": 2, "sound_speed": 1480}, "sound_speed"),
        ("center_frequency_hz", {"f0": 2e6, "frequency": 3e6, "param/fc": 5e6}, "param/fc"),
        ("radius_m", {"a/radius": 0.006, "probe/radius": 0.05}, "probe/radius"),
        ("angle_deg", {"flow_angle": [60] * 5, "tx_angles": [-8, -4, 0, 4, 8]}, "tx_angles"),
        ("angle_deg", {"angles_deg": np.linspace(-0.5, 0.5, 5)}, "angles_deg"),
        ("angle_rad", {"angles_rad": np.linspace(-1, 1, 5)}, "angles_rad"),
        ("prf_hz", {"fps": 30, "PRF": 5000}, 1000),
    ],
)
def test_exact_name_takes_precedence(tmp_path, key, parameters, expected):
    assert draft_parameters(tmp_path, parameters)[key] == expected


def test_weak_matches_leave_keys_blank(tmp_path):
    parameters = {"vel_max": 0.5, "radius": 0.006, "vessel/radius": 0.006, "fps": 200}
    parameters |= {"flow_angle": [60] * 5, "flow/angle": [60] * 5, "clock": 5e7, "gate_t0": 1e-5}
    parameters |= {"pixel_pitch": 1e-4, "frequency": 2e6, "angles": np.linspace(-0.5, 0.5, 5)}
    keys = draft_parameters(tmp_path, parameters)
    blank_keys = ["sound_speed_m_s", "radius_m", "prf_hz", "angle_deg", "angle_rad", "pitch_m"]
    blank_keys += ["sampling_frequency_hz", "center_frequency_hz", "first_sample_s"]
    assert {key: keys[key] for key in blank_keys if keys.get(key)} == {}


def test_unedited_draft_describes_half_matrix(tmp_path):
    receive_s = np.hypot(ELEMENT_X_M - 1e-3, 6e-3) / SPEED_M_S
    full = create_pulse_echoes(receive_s[:, None] + receive_s, 256, first_sample_s=5e-6).real
    transmit, receive = np.triu_indices(32)
    capture = {"time_data": full[transmit, receive].T, "tx": transmit + 1, "rx": receive + 1}
    capture |= {"time": 5e-6 + np.arange(256) / SAMPLING_HZ, "array": {"el_xc": ELEMENT_X_M}}
    recording = open_drafted_recording(write_container(tmp_path, "7.mat", {"exp_data": capture}))
    _, complete_frame = subsample(recording.acquisition, Subsampling())
    np.testing.assert_allclose(complete_frame(recording[0]), full, atol=1e-6)
    assert recording.acquisition.sampling_frequency_hz == pytest.approx(SAMPLING_HZ)
    assert recording.acquisition.transmits.first_sample_s == pytest.approx(5e-6)
    assert draft_keys(tmp_path, "npy", {"rf": full})["transmits"]["kind"] == "single-element"


@pytest.mark.parametrize("decay_db", [0, 20, 60])
def test_one_long_trace_is_not_split(tmp_path, decay_db):
    noise = np.random.default_rng(0).normal(size=(32, 4096))
    rf = np.diff(noise, prepend=0) * np.logspace(0, -decay_db / 20, 4096)
    assert "stacked_transmits" not in draft_keys(tmp_path, "npy", {"rf": rf})


def test_every_guess_is_marked_and_unknown_keys_are_blank(tmp_path):
    path = write_container(tmp_path, "h5", {"null": create_plane_wave_scan().real})
    with h5py.File(path, "r+") as file:
        file["null"].attrs.update({"fs": SAMPLING_HZ, "operator": "nobody"})
    text = create_sidecar_draft(path)["yaml"]
    keys = yaml_settings.parse(text)
    assert (keys["array"], keys["sampling_frequency_hz"]) == ("null", SAMPLING_HZ)
    assert (keys["probe"]["pitch_m"], keys["transmits"]["kind"]) == (None, None)
    marked_keys = [line.split(":")[0].strip() for line in text.splitlines() if "# guess: " in line]
    assert marked_keys == [
        "array",
        "axes",
        "sampling_frequency_hz",
        "center_frequency_hz",
        "elements",
    ]


@pytest.mark.parametrize(
    "values", [np.ones(5), np.zeros((2, 2)), np.full((40, 300), np.nan), np.ones((2,) * 6, bool)]
)
def test_array_without_echoes_gives_valid_yaml(tmp_path, values):
    assert draft_keys(tmp_path, "npz", {"a": values, "fs": np.nan})["sampling_frequency_hz"] is None


@pytest.mark.parametrize("name", ["PWI_disk.mat", "muscle_in_vivo.hdf5"])
def test_unedited_draft_of_measured_file_matches_documented_sidecar(data, tmp_path, name):
    path = tmp_path / name
    path.symlink_to(data / name)
    actual = open_drafted_recording(path)
    path.with_suffix(".yaml").write_text(get_documented_sidecar(f"{path.stem}.yaml"))
    expected = open_recording(path)
    np.testing.assert_array_equal(actual[1], expected[1])
    for key in ("sampling_frequency_hz", "center_frequency_hz", "sound_speed_m_s", "depth_range_m"):
        assert getattr(actual.acquisition, key) == pytest.approx(getattr(expected.acquisition, key))
    assert actual.acquisition.probe.pitch_m == pytest.approx(expected.acquisition.probe.pitch_m)
