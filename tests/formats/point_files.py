"""UFF, zea, SUPRA and PICMUS files with the echoes of one point, of amplitude 1000."""

import json

import h5py
import numpy as np
import pyuff_ustb as uff

from deepformer_jax import open_recording
from tests.formats.echoes import sum_echoes
from tests.support import (
    CENTER_HZ,
    ELEMENT_X_M,
    PITCH_M,
    SAMPLING_HZ,
    SPEED_M_S,
    compute_receive_times_s,
    create_pulse_echoes,
)

ANGLES = np.array([-0.2, 0.0, 0.15])
POINT_M = np.array([ELEMENT_X_M[22], 10e-3])
FIRST_SAMPLE_S = 2.03e-6
FOCUS_M = 6e-3


def assert_point_target_is_focused(path):
    """Assert amplitude 1000 and phase 0, which needs every channel's time to 1% of a period."""
    recording = open_recording(path)
    assert abs(sum_echoes(recording, POINT_M[None])[0] - 1000) < 60
    return recording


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


def create_plane_wave_echoes(first_sample_s=FIRST_SAMPLE_S):
    """Return analytic echoes, with time zero when each wave passes the probe's centre."""
    transmit_s = POINT_M @ [np.sin(ANGLES), np.cos(ANGLES)] / SPEED_M_S
    arrival_s = (transmit_s - first_sample_s)[:, None] + compute_receive_times_s(POINT_M)
    return 1000 * create_pulse_echoes(arrival_s)


def write_picmus(path, *, iq=False, first_sample_s=FIRST_SAMPLE_S):
    echoes = create_plane_wave_echoes(first_sample_s)
    carrier = np.exp(2j * np.pi * CENTER_HZ * (first_sample_s + np.arange(512) / SAMPLING_HZ))
    samples = echoes / carrier if iq else echoes.real
    fields = {
        "data/real": samples.real,
        "data/imag": samples.imag,
        "angles": ANGLES,
        "probe_geometry": np.outer([1, 0, 0], ELEMENT_X_M),
        "sampling_frequency": [SAMPLING_HZ],
        "sound_speed": [SPEED_M_S],
        "initial_time": [first_sample_s],
        "modulation_frequency": [CENTER_HZ * iq],
    }
    with h5py.File(path, "w") as file:
        for name, value in fields.items():
            file[f"US/US_DATASET0000/{name}"] = np.float32(value)
    return path


def write_legacy(path, kind, origins):
    """Write the legacy layout: foci in wavelengths, and a group of indexed waveforms."""
    with h5py.File(write_zea(path, kind, waveform=True), "r+") as file:
        file.attrs["probe"] = "generic"
        for name in ("data", "scan"):
            file.move(f"tracks/track_0/{name}", name)
        file.move("probe/probe_geometry", "scan/probe_geometry")
        scan, waveforms = file["scan"], file["scan/waveforms_two_way"][()]
        scan["focus_distances"][:] *= CENTER_HZ / SPEED_M_S
        scan["sound_speed"], scan["tx_waveform_indices"] = SPEED_M_S, np.ones(len(waveforms), int)
        if origins:
            scan[origins] = scan["transmit_origins"][()]
        del file["tracks"], file["probe"], scan["waveforms_two_way"]
        del scan["demodulation_frequency"], scan["transmit_origins"]
        for direction in ("one", "two"):
            scan[f"waveforms_{direction}_way/waveform_000"] = waveforms[0, 150:]
            scan[f"waveforms_{direction}_way/waveform_001"] = waveforms[0]
    return path
