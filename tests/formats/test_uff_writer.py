import dataclasses

import h5py
import numpy as np
import pytest
import pyuff_ustb as uff

from deepformer_jax import Acquisition, InputError, Probe, Transmits, open_recording
from deepformer_jax.acquisition.transmits import WAVE_FIELDS
from deepformer_jax.formats.uff.writer import write_uff
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from tests.support import TINY, create_recording, find_peak_near

POINTS_M = [(float(TINY.element_x_m[5]), 4.5e-3), (float(TINY.element_x_m[15]), 7.5e-3)]


def test_recording_round_trips(tmp_path):
    acquisition = TINY.create_acquisition()
    frames = np.random.default_rng(0).integers(1, 99, (2, *acquisition.shape), np.int16)
    expected = create_recording(acquisition, frames)
    write_uff(expected, tmp_path / "scan.uff")
    actual = open_recording(tmp_path / "scan.uff")
    np.testing.assert_array_equal(list(actual), list(expected))
    np.testing.assert_array_equal(
        actual.acquisition.channel_element, expected.acquisition.channel_element
    )
    np.testing.assert_array_equal(
        actual.acquisition.transmits.element_weights, np.isfinite(TINY.compute_firing_times_s())
    )
    for name in WAVE_FIELDS:
        values = getattr(expected.acquisition.transmits, name)
        np.testing.assert_allclose(getattr(actual.acquisition.transmits, name), values, atol=1e-12)


@pytest.mark.needs_extra
def test_ustb_locates_point_targets(tmp_path):
    ustb = pytest.importorskip("ustb")
    from ustb.apodization import Apodization
    from ustb.midprocess import DAS

    write_uff(simulate(TINY, phantoms.create_point_phantom(POINTS_M)), tmp_path / "scan.uff")
    z_m = np.linspace(3e-3, 9e-3, 241)
    das = DAS()
    das.channel_data = uff.Uff(str(tmp_path / "scan.uff")).read("channel_data")
    das.scan = uff.LinearScan(x_axis=TINY.element_x_m, z_axis=z_m)
    das.dimension = ustb.Dimension.both
    das.transmit_apodization = Apodization()
    das.transmit_apodization.window = ustb.Window.scanline
    envelope = np.abs(das.go().data).ravel()
    for point_m in POINTS_M:
        peak_m = find_peak_near(envelope, das.scan.x, das.scan.z, point_m, radius_m=2e-3)
        assert np.linalg.norm(peak_m - point_m) < 50e-6


PROBES = {
    "linear": Probe.from_pitch(16, 0.3e-3),
    "phased": Probe.from_pitch(16, 0.15e-3),
    "convex": Probe.from_pitch(16, 0.3e-3, radius_m=20e-3),
}
SEQUENCES = [
    "lines",
    "steered",
    "plane",
    "one plane",
    "diverging",
    "steered diverging",
    "fan",
    "single-element",
]
PIXELS_M = np.array([[-3e-3, 1e-3, 4e-3], [20e-3, 25e-3, 30e-3]])


def create_sequence_recording(probe_name, sequence):
    probe, angle_rad = PROBES[probe_name], np.radians([-18.0, 0.0, 7.0])
    x_m = probe.element_x_m[[2, 7, 12]]
    normal_rad = probe.compute_normal_rad(x_m)
    lines = (0.0, angle_rad) if probe_name == "phased" else (x_m, normal_rad)
    *wave, element_count = {
        "lines": (*lines, 9e-3, 5),
        "steered": (x_m, normal_rad + 0.2, 9e-3, 5),
        "plane": (0.0, angle_rad, np.inf, 16),
        "one plane": (0.0, 0.1, np.inf, 16),
        "diverging": (x_m, normal_rad, -4e-3, 5),
        "steered diverging": (x_m, normal_rad + 0.3, -4e-3, 5),
        "fan": (0.0, angle_rad, -4e-3, 16),
        "single-element": (x_m, normal_rad, 0.0, 1),
    }[sequence]
    transmits = Transmits(*wave, element_count * probe.pitch_m, 1e-6)
    channels = np.tile(np.arange(16), (len(transmits), 1))
    acquisition = Acquisition(probe, transmits, channels, 32, 20e6, 5e6)
    frame = np.random.default_rng(0).standard_normal(acquisition.shape, np.float32)
    return create_recording(acquisition, [frame])


def compute_arrival_s(acquisition):
    """Return the (transmit, pixel) time from the first sample, for pixels beyond any focus."""
    waves = acquisition.transmits
    origin_m = np.stack([waves.origin_x_m, acquisition.probe.compute_z_m(waves.origin_x_m)])
    offset_m = PIXELS_M[:, None] - origin_m[..., None]
    direction = np.stack([np.sin(waves.angle_rad), np.cos(waves.angle_rad)])[..., None]
    if waves.kind == "plane-wave":
        path_m = (offset_m * direction).sum(axis=0)
    else:
        focus_m = waves.focus_m[:, None]
        path_m = focus_m + np.linalg.norm(offset_m - focus_m * direction, axis=0)
    return path_m / acquisition.sound_speed_m_s - waves.first_sample_s[:, None]


@pytest.mark.parametrize("sequence", SEQUENCES)
@pytest.mark.parametrize("probe_name", PROBES)
def test_sequence_round_trips(tmp_path, probe_name, sequence):
    recording = create_sequence_recording(probe_name, sequence)
    write_uff(recording, tmp_path / "scan.uff")
    restored = open_recording(tmp_path / "scan.uff")
    np.testing.assert_array_equal(restored[0], recording[0])
    actual, expected = restored.acquisition, recording.acquisition
    np.testing.assert_allclose(
        actual.probe.element_positions_m, expected.probe.element_positions_m, atol=1e-9
    )
    np.testing.assert_allclose(compute_arrival_s(actual), compute_arrival_s(expected), atol=1e-9)
    assert actual.transmits.kind == expected.transmits.kind
    np.testing.assert_allclose(actual.transmits.aperture_m, expected.transmits.aperture_m)
    # An origin at (0, 0) is UFF's default, so for a virtual source the reader chooses an axis.
    if sequence != "fan":
        for name in ("origin_x_m", "angle_rad", "focus_m"):
            values = (getattr(scan.transmits, name) for scan in (actual, expected))
            np.testing.assert_allclose(*values, atol=1e-6)


@pytest.mark.needs_extra
@pytest.mark.filterwarnings("ignore:invalid value")  # in pyuff_ustb, for a source at infinity
@pytest.mark.parametrize("sequence", SEQUENCES)
@pytest.mark.parametrize("probe_name", ["phased", "convex"])
def test_ustb_computes_the_same_arrival_times(tmp_path, monkeypatch, probe_name, sequence):
    das_module = pytest.importorskip("ustb.midprocess.das")
    monkeypatch.setattr(das_module, "das_kernel", None)  # Numba takes seconds to compile it
    recording = create_sequence_recording(probe_name, sequence)
    write_uff(recording, tmp_path / "scan.uff")
    das = das_module.DAS()
    das.channel_data = uff.Uff(str(tmp_path / "scan.uff")).read("channel_data")
    if sequence == "one plane":  # pyuff_ustb returns a lone wave, and ustb requires a list
        das.channel_data.sequence = [das.channel_data.sequence]
    das.scan = uff.Scan(x=PIXELS_M[0], y=np.zeros(3), z=PIXELS_M[1])
    das.go()
    expected_s = compute_arrival_s(recording.acquisition)
    np.testing.assert_allclose(das.transmit_delay.T, expected_s, atol=1e-9)
    np.testing.assert_allclose(
        das.channel_data.probe.z, PROBES[probe_name].element_positions_m[:, 1]
    )


def test_attributes_have_the_types_that_ustb_for_matlab_reads(tmp_path):
    write_uff(create_sequence_recording("linear", "plane"), tmp_path / "scan.uff")
    with h5py.File(tmp_path / "scan.uff") as file:
        assert file.attrs["version"].tolist() == [b"v1.2.0"]
        names = []
        file.visit(names.append)
        for name in names:
            assert file[name].attrs["class"].dtype.kind == "S"
            assert file[name].attrs["name"] == name.rpartition("/")[2].encode()


def test_iq_recording_is_rejected(tmp_path):
    recording = create_sequence_recording("linear", "plane")
    acquisition = dataclasses.replace(recording.acquisition, modulation_frequency_hz=5e6)
    with pytest.raises(InputError, match="requires RF"):
        write_uff(create_recording(acquisition, [recording[0] + 0j]), tmp_path / "scan.uff")
