"""Any sequence as a Verasonics or zea file. Its echoes are a sum over the firing elements."""

from typing import NamedTuple

import h5py
import numpy as np
import scipy.optimize

import deepformer_jax as df
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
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


def compute_lens_times_s(point_m, thickness_m, speed_m_s):
    """Return the shortest time from each flat element through a lens, by Fermat's principle."""

    def compute_time_us(exit_mm, x_m):
        inside_m = np.hypot(exit_mm / 1e3 - x_m, thickness_m)
        outside_m = np.hypot(point_m[0] - exit_mm / 1e3, point_m[1] - thickness_m)
        return 1e6 * (inside_m / speed_m_s + outside_m / SPEED_M_S)

    minimize = scipy.optimize.minimize_scalar
    return np.array([minimize(compute_time_us, args=(x_m,)).fun for x_m in ELEMENT_X_M]) / 1e6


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


def form_patch(recording, center_m=POINT_M, method="das"):
    """Return the first frame's envelope within 1 mm of `center_m`, in 40 µm steps, and its grid.

    All patches have one shape and the whole receive aperture, so few programs are compiled.
    """
    offsets_m = np.linspace(-1e-3, 1e-3, 51)
    grid = df.Grid.from_points(*np.meshgrid(center_m[0] + offsets_m, center_m[1] + offsets_m))
    pipeline = create_pipeline(
        recording.acquisition, Options(method=method, recipe=df.Recipe(f_number=0.7), grid=grid)
    )
    frame = recording[0].astype(np.result_type(recording.dtype, np.float32))
    image = pipeline.beamform(pipeline.prepare_frame(frame))
    return np.abs(image), grid


def assert_point_is_located(recording, point_m=POINT_M, method="das"):
    """Assert a peak within 0.1 mm, and 10 dB above the patch's border. Return its amplitude."""
    envelope, grid = form_patch(recording, point_m, method)
    index = envelope.argmax()
    assert np.hypot(grid.x_m.flat[index] - point_m[0], grid.z_m.flat[index] - point_m[1]) < 1e-4
    assert max(envelope[[0, -1]].max(), envelope[:, [0, -1]].max()) < envelope.max() / 10**0.5
    return envelope.max()
