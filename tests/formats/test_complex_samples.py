"""Analytic RF, the sign of Q and zero padding, in every reader to which they apply."""

import dataclasses
import subprocess
import sys

import h5py
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from deepformer_jax import InputError, Recording, open_recording
from deepformer_jax.formats import common
from deepformer_jax.formats.iq import checks, focus
from tests.formats.bare_files import write_container, write_sidecar
from tests.formats.point_files import (
    ANGLES,
    FIRST_SAMPLE_S,
    assert_point_target_is_focused,
    create_plane_wave_echoes,
    write_picmus,
    write_uff,
    write_zea,
)
from tests.support import CENTER_HZ, SAMPLING_HZ, create_acquisition, relative_error

CARRIER = np.exp(2j * np.pi * CENTER_HZ * np.arange(512) / SAMPLING_HZ)
ANALYTIC_RF = create_plane_wave_echoes()
IQ = ANALYTIC_RF / CARRIER
TRANSMITS = {"kind": "plane-wave", "angle_rad": ANGLES.tolist(), "first_sample_s": FIRST_SAMPLE_S}
FORMATS = {
    "zea": (write_zea, "tracks/track_0", "scan/demodulation_frequency"),
    "uff": (write_uff, "channel_data", "modulation_frequency"),
    "picmus": (write_picmus, "US/US_DATASET0000", "modulation_frequency"),
}


def write_array(directory, samples, **keys):
    return write_sidecar(
        write_container(directory, "npy", {"rf": samples}), transmits=TRANSMITS, **keys
    )


def write_hdf5(directory, file_format, transform, modulation_hz=CENTER_HZ):
    """Write an IQ file, and apply `transform` to its (..., sample) complex samples."""
    write, group_name, modulation_name = FORMATS[file_format]
    (directory / "scan.h5").unlink(missing_ok=True)
    path = write(directory / "scan.h5", iq=True)
    with h5py.File(path, "r+") as file:
        group = file[group_name]
        group[modulation_name][...] = modulation_hz
        if file_format == "zea":
            samples = transform((group["data/raw_data"][()] @ [1, 1j]).mT).mT
            group["data/raw_data"][...] = np.stack([samples.real, samples.imag], axis=-1)
        else:
            samples = transform(group["data/real"][()] + 1j * group["data/imag"][()])
            group["data/real"][...], group["data/imag"][...] = samples.real, samples.imag
    return path


def remodulate(iq, file_format):
    """UFF and PICMUS count the carrier's phase from time zero, and zea from the first sample."""
    start_s = 0 if file_format == "zea" else FIRST_SAMPLE_S
    return iq * CARRIER * np.exp(2j * np.pi * CENTER_HZ * start_s)


def generate_noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]


@pytest.mark.parametrize("keys", [{}, {"modulation_frequency_hz": 0}])
@pytest.mark.parametrize("transform", [np.asarray, np.conj, lambda rf: rf.real + 0j])
def test_analytic_array_reads_as_its_rf(tmp_path, keys, transform):
    rf = ANALYTIC_RF.real + 300 + 20 * generate_noise(IQ.shape).real
    recording = open_recording(write_array(tmp_path, transform(scipy.signal.hilbert(rf)), **keys))
    assert (recording.acquisition.is_iq, recording.dtype) == (False, np.float32)
    assert ("analytic RF" in recording.inferred) == (not keys)
    np.testing.assert_allclose(recording[0], rf, atol=1e-3)


def test_analytic_rf_is_detected_after_a_blank_frame(tmp_path):
    axes = ["frame", "transmit", "channel", "sample"]
    recording = open_recording(write_array(tmp_path, np.stack([0 * IQ, ANALYTIC_RF]), axes=axes))
    np.testing.assert_allclose(recording[1], ANALYTIC_RF.real, atol=1e-3)


def test_decimated_analytic_rf_reads_as_baseband(tmp_path):
    path = write_array(tmp_path, ANALYTIC_RF[..., ::2] + 300, sampling_frequency_hz=SAMPLING_HZ / 2)
    recording = open_recording(path)
    assert recording.acquisition.modulation_frequency_hz == CENTER_HZ
    assert relative_error(recording[0], IQ[..., ::2]) < 1e-3


@pytest.mark.parametrize("file_format", FORMATS)
def test_zero_modulation_frequency_reads_analytic_rf(tmp_path, file_format):
    path = write_hdf5(
        tmp_path, file_format, lambda iq: remodulate(iq, file_format), modulation_hz=0
    )
    assert not open_recording(path).acquisition.is_iq
    assert_point_target_is_focused(path)


def test_zea_baseband_with_zero_demodulation_frequency_stays_baseband(tmp_path):
    assert_point_target_is_focused(write_hdf5(tmp_path, "zea", np.asarray, modulation_hz=0))


@pytest.mark.parametrize(
    ("file_format", "stated_hz", "true_hz"),
    [*((name, CENTER_HZ, 0) for name in FORMATS), ("uff", 0, CENTER_HZ)],
)
def test_contradicted_modulation_frequency_names_its_key(tmp_path, file_format, stated_hz, true_hz):
    path = write_hdf5(
        tmp_path, file_format, lambda iq: iq if true_hz else remodulate(iq, file_format), stated_hz
    )
    with pytest.raises(InputError, match=r"set `modulation_frequency_hz` in .*scan\.h5\.yaml"):
        open_recording(path)
    (tmp_path / "scan.h5.yaml").write_text(f"modulation_frequency_hz: {true_hz}")
    assert_point_target_is_focused(path)


def test_explicit_keys_are_not_overruled(tmp_path, caplog):
    path = write_array(tmp_path, ANALYTIC_RF, modulation_frequency_hz=CENTER_HZ, q_sign=1)
    np.testing.assert_allclose(open_recording(path)[0], ANALYTIC_RF, atol=1e-3)
    assert "modulation_frequency_hz" in caplog.text
    path = write_array(tmp_path, IQ.conj(), q_sign=1)
    np.testing.assert_allclose(open_recording(path)[0], IQ.conj(), atol=1e-3)


def test_conjugated_array_names_q_sign(tmp_path):
    samples = IQ.conj() + 10 * generate_noise(IQ.shape)
    with pytest.raises(InputError, match=r"set `q_sign: -1` in scan\.yaml"):
        open_recording(write_array(tmp_path, samples))
    recording = open_recording(write_array(tmp_path, samples, q_sign=-1))
    np.testing.assert_allclose(recording[0], samples.conj(), atol=1e-3)


@pytest.mark.parametrize("file_format", FORMATS)
def test_conjugated_hdf5_names_q_sign(tmp_path, file_format):
    expected = open_recording(write_hdf5(tmp_path, file_format, np.asarray))[0]
    path = write_hdf5(tmp_path, file_format, np.conj)
    with pytest.raises(InputError, match=r"set `q_sign: -1` in .*scan\.h5\.yaml"):
        open_recording(path)
    (tmp_path / "scan.h5.yaml").write_text("q_sign: -1")
    recording = open_recording(path)
    np.testing.assert_array_equal(recording[0], expected)
    assert recording.files == (tmp_path / "scan.h5.yaml", path)


@pytest.mark.parametrize("angles_rad", [[0.0], [-0.1, 0.0, 0.1]])
def test_conjugated_narrow_band_speckle_is_refused(angles_rad):
    """One plane wave needs a contrast, here a disc. Several also tell by uniform speckle."""
    generator, element_x_m = np.random.default_rng(0), (np.arange(96) - 47.5) * 0.2e-3
    point_m = generator.uniform(-12e-3, 12e-3, 1500) + 1j * generator.uniform(6e-3, 24e-3, 1500)
    is_dark = (np.abs(point_m - 15e-3j) > 4e-3) & (len(angles_rad) == 1)
    amplitude = generator.normal(size=1500) * np.where(is_dark, 0.1, 1)
    transmit_m = (point_m * np.exp(1j * np.reshape(angles_rad, (-1, 1, 1)))).imag
    periods = (transmit_m + np.abs(point_m - element_x_m[:, None])) / 1540 * CENTER_HZ
    impulses = np.zeros((len(angles_rad), 96, 4 * 200), complex)
    index = (*np.indices(periods.shape)[:2], np.rint(4 * periods).astype(int))
    np.add.at(impulses, index, amplitude * np.exp(-2j * np.pi * periods))
    iq = scipy.ndimage.gaussian_filter1d(impulses, 4 * 2.5)[..., :640:4]

    def open_samples(samples):
        return Recording.from_array(
            samples,
            axes=["transmit", "channel", "sample"],
            sampling_frequency_hz=CENTER_HZ,
            center_frequency_hz=CENTER_HZ,
            probe={"elements": 96, "pitch_m": 0.2e-3},
            transmits={"kind": "plane-wave", "angle_rad": angles_rad},
        )

    for scale in (1, 1e-25, 1e25):
        assert not checks.is_conjugated(iq.conj(), open_samples(scale * iq).acquisition)
        with pytest.raises(InputError, match="q_sign: -1"):
            open_samples(scale * iq.conj())
    iq[..., :6] = -32768 - 32768j  # a blanked receiver
    open_samples(iq)
    with pytest.raises(InputError, match="q_sign: -1"):
        open_samples(iq.conj())


@pytest.mark.parametrize("sampling_hz", [2.5e6, 5e6, 10e6, 20e6])
@pytest.mark.parametrize("pulse_periods", [0.7, 1.2, 2, 4])
def test_valid_baseband_is_never_contradicted(sampling_hz, pulse_periods):
    """Tilted reflectors give every patch the same delay, so any bias determines the vote."""
    time_s = np.arange(int(60e-6 * sampling_hz)) / sampling_hz
    metadata = dataclasses.replace(
        create_acquisition([0], focus_m=np.inf, n_samples=len(time_s)),
        sampling_frequency_hz=sampling_hz,
        modulation_frequency_hz=CENTER_HZ,
    )
    generator = np.random.default_rng(0)
    for delay_periods in np.linspace(0, 1.6, 9):
        depth_s = generator.uniform(5e-6, 45e-6, (6, 1, 1))
        lag_s = time_s - depth_s - delay_periods * np.arange(32)[:, None] / CENTER_HZ
        echo_hz = CENTER_HZ * generator.uniform(0.6, 1)  # Attenuation lowers the frequency.
        phase_rad = 2 * np.pi * (echo_hz * lag_s - CENTER_HZ * time_s)
        echoes = np.exp(-((lag_s * CENTER_HZ / pulse_periods) ** 2) + 1j * phase_rad)
        samples = echoes.sum(axis=0, keepdims=True)
        assert not checks.is_conjugated(samples, metadata)
        assert not focus.has_sharper_conjugate(samples, metadata)
        assert not checks.is_analytic_rf(samples, metadata)
        assert not checks.is_out_of_band(samples, metadata)


@pytest.mark.parametrize("content", ["zeros", "offset", "noise", "narrowband", "tone"])
def test_baseband_without_echoes_is_read_unchanged(tmp_path, content):
    noise = generate_noise(IQ.shape)
    samples = {
        "zeros": 0 * noise,
        "offset": noise + 100,
        "noise": noise,
        "narrowband": np.fft.ifft(noise * (np.abs(np.fft.fftfreq(512)) < 0.015)),
        "tone": noise + 30 * CARRIER,
    }[content]
    np.testing.assert_allclose(
        open_recording(write_array(tmp_path, samples))[0], samples, atol=1e-4
    )


def test_inspecting_iq_does_not_import_jax(tmp_path):
    script = (
        "import sys; from deepformer_jax.cli import main; "
        "main(sys.argv[1:]); assert 'jax' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "inspect", write_array(tmp_path, IQ)]
    subprocess.run(command, check=True, capture_output=True)


def pad_with_zeros(samples):
    """The leading and trailing padding differs between transmits."""
    index = np.arange(512)
    return samples * ((index >= [[0], [40], [90]]) & (index < [[512], [420], [450]]))[:, None]


@pytest.mark.parametrize(("offset", "dtype"), [(2048, "u2"), (32768, "u2"), (-2048, "i2")])
def test_padded_rf_with_offset_is_not_an_image(tmp_path, offset, dtype):
    rf = pad_with_zeros(ANALYTIC_RF.real + offset).astype(dtype)
    np.testing.assert_array_equal(open_recording(write_array(tmp_path, rf))[0], rf)
    estimate_hz = common.estimate_center_frequency_hz(lambda _: rf, rf.shape, SAMPLING_HZ)
    assert estimate_hz == pytest.approx(CENTER_HZ, abs=0.1e6)


def test_padded_envelope_is_an_image(tmp_path):
    with pytest.raises(InputError, match="a beamformed image"):
        open_recording(write_array(tmp_path, pad_with_zeros(np.abs(ANALYTIC_RF) + 1)))
