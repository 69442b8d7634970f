"""Any sequence as a Verasonics or zea file. Its echoes are a sum over the firing elements."""

from typing import NamedTuple

import h5py
import numpy as np

import deepformer_jax as df
from deepformer_jax.formats import open_parts
from tests.formats.matlab_files import save_variables
from tests.support import CENTER_HZ, ELEMENT_X_M, SPEED_M_S

SAMPLING_HZ, SAMPLE_COUNT, WAVELENGTH_M = 4 * CENTER_HZ, 384, SPEED_M_S / CENTER_HZ
ONES = np.ones(32)
FLAT_M = np.c_[ELEMENT_X_M, 0 * ONES]
RADIUS_M = 10e-3
CONVEX_M = RADIUS_M * np.c_[np.sin(ELEMENT_X_M / RADIUS_M), np.cos(ELEMENT_X_M / RADIUS_M) - 1]
POINT_M = np.array([0.1e-3, 8e-3])


class Shot(NamedTuple):
    """One acquisition. The files state an unsteered plane wave, whatever its delays are."""

    delays_s: np.ndarray = 0 * ONES
    weights: np.ndarray = ONES
    receivers: np.ndarray = np.arange(32)
    gain: float = 1.0


def create_steered_shot(angle_rad):
    """The delays are linear along the face, which on a convex probe is no ideal wave."""
    path_m = ELEMENT_X_M * np.sin(angle_rad)
    return Shot((path_m - path_m.min()) / SPEED_M_S)


def create_focused_shot(focus_m, elements_m=FLAT_M, weights=ONES):
    """A focus behind the probe is a virtual source."""
    path_m = -np.sign(focus_m[1]) * np.linalg.norm(elements_m - focus_m, axis=1)
    return Shot((path_m - path_m.min()) / SPEED_M_S, weights)


def compute_pulse(time_s, harmonic=1):
    periods = time_s * CENTER_HZ
    return np.exp(-((periods / 1.2) ** 2)) * np.cos(2 * np.pi * harmonic * periods)


def simulate_echoes(
    shots, point_m=POINT_M, elements_m=FLAT_M, *, pulse=compute_pulse, times_s=None, rate_hz=None
):
    """Return (shot, element, sample) RF. A pulse peaks as its element fires."""
    if times_s is None:
        times_s = np.linalg.norm(elements_m - point_m, axis=1) / SPEED_M_S
    fine_s = np.arange(0, 12e-6, 2e-9)
    sample_s = np.arange(SAMPLE_COUNT) / (rate_hz or SAMPLING_HZ)

    def simulate_shot(shot):
        active = shot.weights != 0
        field = shot.weights[active] @ pulse(fine_s - (shot.delays_s + times_s)[active, None])
        return 100 * shot.gain * np.interp(sample_s - times_s[:, None], fine_s, field, 0, 0)

    return np.array([simulate_shot(shot) for shot in shots])


def create_verasonics_variables(shots, frames, elements_m=FLAT_M, connector=None, oldest_index=0):
    """`frames` is (frame, shot, element, sample). `connector` is each element's column."""
    connector = np.arange(32) if connector is None else connector
    frame_count, shot_count, _, row_count = frames.shape
    receive_masks = np.array([np.isin(np.arange(32), shot.receivers) for shot in shots])
    samples = (frames * receive_masks[..., None]).transpose(1, 3, 2, 0)[:, :, np.argsort(connector)]
    samples = np.roll(samples.reshape(-1, 32, frame_count), oldest_index, axis=-1)
    acquisitions = list(np.ndindex(frame_count, shot_count))
    return {
        "RcvData": (np.rint(samples).astype(np.int16),),
        "Trans": {
            "units": "mm",
            "frequency": CENTER_HZ / 1e6,
            "ElementPos": 1e3 * np.insert(elements_m, 1, 0, axis=1),
            "ConnectorES": np.arange(1, 33),
            "Connector": connector + 1,
        },
        "Resource": {
            "Parameters": {"speedOfSound": SPEED_M_S},
            "RcvBuffer": {"numFrames": frame_count, "lastFrame": oldest_index or frame_count},
        },
        "TW": [{"type": "parametric", "Parameters": [5, 0.67, 2, 1], "peak": 0}],
        "TX": [
            {"waveform": 1, "Apod": shot.weights, "Delay": shot.delays_s * CENTER_HZ}
            for shot in shots
        ],
        "Receive": [
            {
                "Apod": 1.0 * receive_masks[shot],
                "startDepth": 0,
                "bufnum": 1,
                "framenum": frame + 1,
                "sampleMode": "NS200BW",
                "decimSampleRate": SAMPLING_HZ / 1e6,
                "demodFrequency": CENTER_HZ / 1e6,
                "startSample": shot * row_count + 1,
                "endSample": (shot + 1) * row_count,
            }
            for frame, shot in acquisitions
        ],
        "Event": [{"tx": shot + 1, "rcv": i + 1} for i, (_, shot) in enumerate(acquisitions)],
    }


def write_verasonics(path, *arguments):
    return save_variables(path, create_verasonics_variables(*arguments))


def write_zea_track(path, shots, frames, elements_m=FLAT_M, label=None, **fields):
    """Add a track to the file. `fields` replace or extend those of its scan."""
    zeros, receivers = np.zeros(len(shots)), np.array([shot.receivers for shot in shots])
    scan = {
        "sampling_frequency": SAMPLING_HZ,
        "center_frequency": CENTER_HZ,
        "sound_speed": SPEED_M_S,
        "initial_times": zeros + 1 / fields.get("center_frequency", CENTER_HZ),
        "t0_delays": [shot.delays_s for shot in shots],
        "tx_apodizations": [shot.weights for shot in shots],
        "rx_aperture_indices": receivers,
        "focus_distances": zeros + np.inf,
        "transmit_origins": np.zeros((len(shots), 3)),
        "polar_angles": zeros,
    }
    samples = np.take_along_axis(frames, receivers[None, ..., None], axis=2)
    with h5py.File(path, "a") as file:
        track = file.create_group(f"tracks/track_{len(file.get('tracks', ()))}")
        track["data/raw_data"] = np.float32(samples.swapaxes(2, 3)[..., None])
        if label:
            track["label"] = label
        if "probe" not in file:
            file["probe/probe_geometry"] = np.float32(np.insert(elements_m, 1, 0, axis=1))
        for name, value in (scan | fields).items():
            track[f"scan/{name}"] = np.float32(value)
    return path


LINES_X_M = 0.2e-3 * np.arange(-2, 4)
SINGLE_ELEMENTS = [Shot(weights=row) for row in np.eye(32)]
PLANE_WAVES = [create_steered_shot(angle_rad) for angle_rad in np.linspace(-0.2, 0.2, 6)]


def create_lines(focus_m, angle_rad=0.0):
    """Each line's aperture is centred on its origin."""
    return [
        create_focused_shot(
            [x_m + focus_m * np.sin(angle_rad), focus_m * np.cos(angle_rad)],
            weights=1.0 * (np.abs(ELEMENT_X_M - x_m) < 2e-3),
        )
        for x_m in LINES_X_M
    ]


def open_zea(directory, shots, echoes=None):
    echoes = simulate_echoes(shots) if echoes is None else echoes
    return df.open_recording(write_zea_track(directory / "a.hdf5", shots, echoes[None]))


def summarize_parts(path):
    return {
        name: str(part) if isinstance(part, Exception) else (len(part), part.acquisition.shape[0])
        for name, part in open_parts(path)
    }


def compute_chirp(time_s):
    """From 3.5 to 6.5 MHz in 4 µs."""
    window = np.clip(4 - np.abs(time_s / 0.5e-6 - 4), 0, 1)
    return window * np.sin(2 * np.pi * (3.5e6 + 3e6 * time_s / 8e-6) * time_s)
