"""Synthetic files with known echoes must image a point target at its true position."""

import json

import h5py
import numpy as np
import pytest
import pyuff_ustb as uff

from deepformer_jax import InputError, open_recording, reconstruct
from deepformer_jax.formats.describe import describe_recording
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    SAMPLING_HZ,
    SPEED_M_S,
    compute_receive_times_s,
    create_pulse_echoes,
    find_peak_near,
)

POINT_M = np.array([ELEMENT_X_M[22], 10e-3])
FIRST_SAMPLE_S = 2.03e-6
FOCUS_M = 6e-3


def assert_point_target_is_focused(path):
    """Assert the position and unit gain, which requires correct delays on every channel."""
    images = reconstruct(open_recording(path), method="das")
    peak_m = find_peak_near(images.envelope[0], images.x_m, images.z_m, POINT_M, radius_m=1.0)
    assert np.linalg.norm(peak_m - POINT_M) < 50e-6
    assert images.envelope[0].max() == pytest.approx(1000, rel=0.06)
    return images


def create_uff_point(x_m, z_m):
    return uff.Point(distance=np.hypot(x_m, z_m), azimuth=np.arctan2(x_m, z_m), elevation=0.0)


def generate_uff_waves(kind):
    """Yield each wave's source, and its path length from (0, 0) to the point target."""
    for x_m in ELEMENT_X_M if kind == "focused" else ELEMENT_X_M[2::13]:
        if kind == "plane":
            angle = 80 * x_m
            source = uff.Point(distance=np.inf, azimuth=angle, elevation=0.0)
            yield source, POINT_M @ [np.sin(angle), np.cos(angle)]
            continue
        z_m = {"focused": FOCUS_M, "single": 0.0, "diverging": -4e-3}[kind]
        source_to_point_m = np.linalg.norm(POINT_M - [x_m, z_m])
        yield (
            create_uff_point(x_m, z_m),
            source_to_point_m + np.hypot(x_m, z_m) * (-1 if z_m < 0 else 1),
        )


def write_uff(path, kind="plane", *, iq=False, frames=1, pulse=True):
    sources, paths_m = zip(*generate_uff_waves(kind), strict=True)
    delays_s = 1e-7 * np.arange(len(sources)) / len(sources)
    arrival_s = (np.array(paths_m) / SPEED_M_S - delays_s)[:, None] + compute_receive_times_s(
        POINT_M
    )
    echoes = 1000 * create_pulse_echoes(arrival_s, first_sample_s=FIRST_SAMPLE_S)
    carrier = np.exp(2j * np.pi * CENTER_HZ * (FIRST_SAMPLE_S + np.arange(512) / SAMPLING_HZ))
    frame = (echoes / carrier).astype(np.complex64) if iq else echoes.real.astype(np.float32)
    origin = create_uff_point(0.0, 0.0)
    channel_data = uff.ChannelData(
        data=np.stack([frame / (1 + index) for index in range(frames)]).T,
        sampling_frequency=SAMPLING_HZ,
        initial_time=FIRST_SAMPLE_S,
        sound_speed=SPEED_M_S,
        modulation_frequency=CENTER_HZ if iq else 0.0,
        probe=uff.LinearArray(N=32, pitch=PITCH_M, origin=origin),
        sequence=[
            uff.Wave(
                wavefront=uff.Wavefront.spherical,
                source=source,
                origin=origin,
                delay=delay_s,
                sound_speed=SPEED_M_S,
            )
            for source, delay_s in zip(sources, delays_s, strict=True)
        ],
        **({"pulse": uff.Pulse(center_frequency=CENTER_HZ)} if pulse else {}),
    )
    channel_data.write(str(path), "channel_data", ignore_missing_compulsory_fields=True)
    return path


def write_zea(path, kind="plane", *, iq=False, waveform=False):
    """Write a file with an off-centre probe, and echoes computed only from the firing delays."""
    transmit_count = 32 if kind == "focused" else 3
    origins_m = {"plane": np.zeros(3), "single": ELEMENT_X_M[2::13], "focused": ELEMENT_X_M}[kind]
    angles = np.array([-0.2, 0.0, 0.15]) if kind == "plane" else np.zeros(transmit_count)
    offsets_m = ELEMENT_X_M - origins_m[:, None]
    transmit_mask = np.abs(offsets_m) < {"plane": 1, "single": 1e-6, "focused": 1.5e-3}[kind]
    lead_m = (
        np.hypot(offsets_m, FOCUS_M) if kind == "focused" else -offsets_m * np.sin(angles)[:, None]
    )
    delays_s = (
        transmit_mask
        * (np.max(lead_m, axis=1, where=transmit_mask, initial=-1, keepdims=True) - lead_m)
        / SPEED_M_S
    )
    element_arrival_s = np.ma.array(
        delays_s + compute_receive_times_s(POINT_M), mask=~transmit_mask
    )
    transmit_s = (
        element_arrival_s.max(axis=1) if kind == "focused" else element_arrival_s.min(axis=1)
    ).filled()
    peak_s = 0.9e-6 if waveform else 1 / CENTER_HZ
    arrival_s = transmit_s[:, None] + compute_receive_times_s(POINT_M) + peak_s
    echoes = 1000 * create_pulse_echoes(arrival_s, first_sample_s=FIRST_SAMPLE_S).transpose(0, 2, 1)
    baseband = echoes * np.exp(-2j * np.pi * CENTER_HZ * np.arange(512) / SAMPLING_HZ)[:, None]
    scan = {
        "sampling_frequency": SAMPLING_HZ,
        "center_frequency": CENTER_HZ,
        "demodulation_frequency": np.full(transmit_count, CENTER_HZ),
        "initial_times": np.full(transmit_count, FIRST_SAMPLE_S),
        "t0_delays": delays_s,
        "tx_apodizations": transmit_mask,
        "focus_distances": np.full(transmit_count, FOCUS_M if kind == "focused" else 0.0),
        "transmit_origins": np.outer(origins_m + 5e-3, [1, 0, 0]),
        "polar_angles": angles,
    }
    if waveform:
        lag = (np.arange(512) / 250e6 - peak_s) * CENTER_HZ
        scan["waveforms_two_way"] = np.tile(
            np.exp(-(lag**2)) * np.sin(2 * np.pi * lag), (transmit_count, 1)
        )
    with h5py.File(path, "w") as file:
        parts = [baseband.real, baseband.imag] if iq else [echoes.real]
        file["tracks/track_0/data/raw_data"] = np.stack(parts, axis=-1)[None].astype(np.int16)
        file["probe/probe_geometry"] = np.outer(ELEMENT_X_M + 5e-3, [1, 0, 0]).astype(np.float32)
        for name, value in scan.items():
            file[f"tracks/track_0/scan/{name}"] = np.float32(value)
    return path


def write_supra(directory, name, as_json):
    """Write 32 elements with 24 receive channels, 13 active elements and one line per transmit."""
    first = np.clip(np.arange(32) - 12, 0, 8)
    first_active = np.clip(np.arange(32) - 6, 0, 19)
    half_width_m = PITCH_M * np.maximum(
        np.arange(32) - first_active, first_active + 12 - np.arange(32)
    )
    delays_s = (np.hypot(half_width_m, FOCUS_M) - FOCUS_M) / SPEED_M_S
    path_m = FOCUS_M + np.hypot(ELEMENT_X_M - POINT_M[0], POINT_M[1] - FOCUS_M)
    by_element = create_pulse_echoes(
        (delays_s + path_m / SPEED_M_S)[:, None] + compute_receive_times_s(POINT_M)
    )
    frame = np.zeros((32, 24, 512), "<i2")
    for transmit, start in enumerate(first):
        elements = np.arange(start, start + 24)
        frame[transmit, elements % 24] = 1000 * by_element[transmit, elements].real
    np.stack([frame, frame // 2]).tofile(directory / "scan_0.raw")

    x_mm = (1e3 * ELEMENT_X_M).tolist()
    transmit_parameters = [
        [(int(first[transmit]), transmit, delays_s[transmit], weight) for weight in (1, 0, 0, 0)]
        for transmit in range(32)
    ]
    if as_json:
        lines = [
            {
                "position": {"x": x, "y": 0, "z": 0},
                "direction": {"x": 0, "y": 1, "z": 0},
                "txParameters": [
                    {
                        "firstActiveElementIndex": {"x": start, "y": 0},
                        "lastActiveElementIndex": {"x": start + 23, "y": 0},
                        "txScanlineIdx": transmit,
                        "initialDelay": delay,
                        "txWeights": weight,
                    }
                    for start, transmit, delay, weight in line
                ],
            }
            for x, line in zip(x_mm, transmit_parameters, strict=True)
        ]
        sizes = {"numTxScanlines": 32, "numReceivedChannels": 24, "numSamples": 512}
        rates = {"samplingFrequency": SAMPLING_HZ, "speedOfSoundMMperS": 1e3 * SPEED_M_S}
        elements = [{"x": x, "y": 0} for x in x_mm]
        text = json.dumps({**sizes, **rates, "rxScanlines": lines, "rxElementPosition": elements})
    else:
        numbers = [32, 32, 1, 24, 512, 32, 32, 1, 15, SAMPLING_HZ, 2, 1e3 * SPEED_M_S]
        for x, line in zip(x_mm, transmit_parameters, strict=True):
            numbers += [x, 0, 0, 0, 1, 0, 2.4, 0]
            numbers += [
                value for start, *rest in line for value in (start, 0, start + 23, 0, *rest)
            ]
        text = "rawDataMockMetadata v 3\r\n" + " ".join(
            map(str, [*numbers, 0, 15, *x_mm, *[0] * 32])
        )
    (directory / name).write_text(text)
    return directory / name


@pytest.mark.parametrize("kind", ["focused", "plane", "single", "diverging"])
@pytest.mark.parametrize("iq", [False, True])
def test_uff_images_point_target(tmp_path, kind, iq):
    assert_point_target_is_focused(write_uff(tmp_path / "scan.UFF", kind, iq=iq))


def test_uff_rf_and_iq_have_equal_phase(tmp_path):
    rf, iq = (
        assert_point_target_is_focused(write_uff(tmp_path / f"{iq}.uff", iq=iq)).iq
        for iq in (False, True)
    )
    peak = np.abs(rf).argmax()
    assert abs(np.angle(rf.flat[peak] / iq.flat[peak])) < 0.05


def test_frames_are_lazy_and_share_first_reference_level(tmp_path):
    path = write_uff(tmp_path / "loop.uff", frames=3, pulse=False)
    recording = open_recording(path)
    assert describe_recording(recording)["center_frequency_hz"] == CENTER_HZ
    peaks = reconstruct(recording, method="das").bmode.max(axis=(1, 2))
    np.testing.assert_allclose(peaks, 1 - 20 * np.log10([1, 2, 3]) / 50, atol=1e-4)
    with h5py.File(path, "r+") as file:
        file["channel_data/data"][2, 0, 0, 0] = np.nan
    assert recording[1].shape == (3, 32, 512)
    with pytest.raises(InputError, match=r"loop\.uff: frame 2 has NaN"):
        recording[2]


@pytest.mark.parametrize("kind", ["focused", "plane", "single"])
@pytest.mark.parametrize("options", [{}, {"iq": True}, {"waveform": True}])
def test_zea_images_point_target(tmp_path, kind, options):
    assert_point_target_is_focused(write_zea(tmp_path / "scan.hdf5", kind, **options))


@pytest.mark.parametrize(
    ("name", "as_json"), [("scan.mock", False), ("scan.mock", True), ("scan.json", True)]
)
def test_supra_images_point_target(tmp_path, name, as_json):
    path = write_supra(tmp_path, name, as_json)
    assert len(assert_point_target_is_focused(path).envelope) == 2
    transmits = open_recording(tmp_path / "scan_0.raw").acquisition.transmits
    np.testing.assert_allclose(transmits.focus_m, FOCUS_M, rtol=1e-6)
    np.testing.assert_allclose(transmits.aperture_m, 13 * PITCH_M, rtol=1e-6)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("tracks/track_0/scan/sampling_frequency", 25.0, "sampling frequency is 25 Hz"),
        ("probe/probe_geometry", np.outer(1e3 * ELEMENT_X_M, [1, 0, 0]), "element pitch"),
        ("probe/probe_geometry", np.outer(ELEMENT_X_M, [1, 0, 0.2]), "neither along the x axis"),
        ("tracks/track_0/scan/t0_delays", np.full((3, 32), np.nan), "delay is not finite"),
        ("tracks/track_0/data/raw_data", np.zeros((1, 3, 512, 20, 1)), "20 channels"),
        ("tracks/track_0/data/raw_data", np.zeros((0, 3, 512, 32, 1)), "no frames"),
        ("tracks/track_0/scan/initial_times", None, "initial_times is missing"),
        ("probe/probe_geometry", h5py.ExternalLink("other.hdf5", "/geometry"), "is a link"),
    ],
)
def test_invalid_zea_metadata_is_named(tmp_path, field, value, message):
    with h5py.File(write_zea(tmp_path / "scan.hdf5"), "r+") as file:
        del file[field]
        if value is not None:
            file[field] = value
    with pytest.raises(InputError, match=rf"scan\.hdf5: .*{message}"):
        open_recording(tmp_path / "scan.hdf5")


def test_oversized_zea_header_is_rejected(tmp_path):
    with h5py.File(write_zea(tmp_path / "scan.hdf5"), "r+") as file:
        del file["tracks/track_0/data/raw_data"]
        file.create_dataset(
            "tracks/track_0/data/raw_data", (1, 3, 10**11, 32, 1), "i2", chunks=True
        )
    with pytest.raises(InputError, match="size of a frame"):
        open_recording(tmp_path / "scan.hdf5")


@pytest.mark.parametrize("kept_fraction", [0.0, 0.01, 0.6])
def test_truncated_files_are_rejected(tmp_path, kept_fraction):
    paths = [write_uff(tmp_path / "a.uff"), write_zea(tmp_path / "a.h5")]
    paths += [write_supra(tmp_path, "scan.mock", False), write_supra(tmp_path, "scan.json", True)]
    for path in [*paths, tmp_path / "scan_0.raw"]:
        content = path.read_bytes()
        path.write_bytes(content[: int(kept_fraction * len(content))])
        with pytest.raises(InputError, match=path.name):
            open_recording(path)
        path.write_bytes(content)


def test_missing_supra_file_is_named(tmp_path):
    metadata = write_supra(tmp_path, "scan.mock", False)
    (tmp_path / "scan_0.raw").rename(tmp_path / "other_0.raw")
    with pytest.raises(InputError, match=r"expected scan_0\.raw"):
        open_recording(metadata)
    with pytest.raises(InputError, match=r"expected other\.mock"):
        open_recording(tmp_path / "other_0.raw")
