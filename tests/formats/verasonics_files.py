"""A complete Verasonics workspace, with echoes computed only from the firing delays."""

import numpy as np

from tests.formats.point_files import ANGLES, FOCUS_M, POINT_M
from tests.support import CENTER_HZ, ELEMENT_X_M, SPEED_M_S

PROBE_HZ = 5.2e6
"""`Trans.frequency` defines the units, and differs from the carrier frequency."""
WAVELENGTH_M = SPEED_M_S / PROBE_HZ
LENS_M, PEAK, START_DEPTH = 0.6e-3, 2.3, 5.0
CONNECTOR = np.roll(np.arange(40)[::-1], 7)[:32] + 1
QUAD_DECIM = {"NS200BW": 1, "BS100BW": 2, "BS50BW": 4}
SAMPLES = 512


def compute_analytic_echoes(transmit, cycles):
    """Return the echoes of a pulse of about `cycles` periods, at 4 samples per period."""
    to_elements_m = np.hypot(ELEMENT_X_M - POINT_M[0], POINT_M[1])
    element_paths_m = (transmit["Delay"] * WAVELENGTH_M + to_elements_m)[transmit["Apod"] > 0]
    transmit_path_m = element_paths_m.max() if transmit["focus"] > 0 else element_paths_m.min()
    path_m = transmit_path_m + to_elements_m + 2 * LENS_M + (PEAK - 2 * START_DEPTH) * WAVELENGTH_M
    lag = np.arange(SAMPLES) / 4 - path_m[:, None] / SPEED_M_S * CENTER_HZ
    return 1000 * np.exp(-((lag / cycles) ** 2) + 2j * np.pi * lag)


def create_tx_struct(origin_m, angle, focus_m, half_width_m):
    focus_position_m = origin_m + focus_m * np.sin(angle), focus_m * np.cos(angle)
    lead_m = np.sign(focus_m) * np.hypot(ELEMENT_X_M - focus_position_m[0], focus_position_m[1])
    lead_m = lead_m if focus_m else -ELEMENT_X_M * np.sin(angle)
    transmit_mask = np.abs(ELEMENT_X_M - origin_m) < half_width_m
    return {
        "waveform": 1,
        "Origin": [origin_m / WAVELENGTH_M, 0, 0],
        "focus": focus_m / WAVELENGTH_M,
        "Steer": [angle, 0],
        "Apod": 1.0 * transmit_mask,
        "Delay": transmit_mask * (lead_m[transmit_mask].max() - lead_m) / WAVELENGTH_M,
    }


def create_workspace(kind="plane", mode="NS200BW", *, units="mm", frames=3, cycles=1.2):
    """Return a workspace with TX in reverse firing order, and the oldest frame stored last."""
    waves = {
        "plane": [(0, angle, 0, 1) for angle in ANGLES],
        "diverging": [(0, angle, -5e-3, 1) for angle in ANGLES / 4],
        "steered": [(0, angle, FOCUS_M, 1) for angle in ANGLES],
        "focused": [(x_m, 0, FOCUS_M, 1.5e-3) for x_m in ELEMENT_X_M],
    }[kind]
    transmits, count = [create_tx_struct(*wave) for wave in waves], len(waves)
    sample_mask = np.arange(SAMPLES) % (2 * QUAD_DECIM[mode]) < 2
    row_count = int(sample_mask.sum())
    frame = np.zeros((count * row_count + 100, 40))
    echoes = [
        compute_analytic_echoes(transmit, cycles).real[:, sample_mask] for transmit in transmits
    ]
    frame[: count * row_count, CONNECTOR - 1] = np.rint(np.concatenate(echoes, axis=1).T)
    samples = np.stack([frame / (1 + (index + 1) % frames) for index in range(frames)], axis=-1)
    receives = [
        {
            "Apod": np.ones(32),
            "startDepth": START_DEPTH,
            "bufnum": 1,
            "framenum": 1 + index // count,
            "acqNum": 1 + index % count,
            "mode": 0,
            "sampleMode": mode,
            "decimSampleRate": 4 * CENTER_HZ / 1e6,
            "quadDecim": QUAD_DECIM[mode],
            "demodFrequency": CENTER_HZ / 1e6,
            "startSample": 1 + index % count * row_count,
            "endSample": (1 + index % count) * row_count,
        }
        for index in range(frames * count)
    ]
    events = [
        {"info": "acquire", "tx": count - index % count, "rcv": 1 + index, "seqControl": 1}
        for index in range(frames * count)
    ]
    unit_m = 1e-3 if units == "mm" else WAVELENGTH_M
    lag = (np.arange(512)[:, None] / 250e6 - PEAK / PROBE_HZ) * CENTER_HZ
    pulse = np.exp(-(lag**2)) * np.sin(2 * np.pi * lag)
    return {
        "RcvData": (np.squeeze(samples).astype(np.int16),),
        "Trans": {
            "name": "L11-4v",
            "units": units,
            "frequency": PROBE_HZ / 1e6,
            "elementWidth": 0.18e-3 / unit_m,
            "ElementPos": np.outer(ELEMENT_X_M / unit_m, [1, 0, 0, 0, 0]),
            "lensCorrection": LENS_M / unit_m,
            "ConnectorES": CONNECTOR[:, None],
        },
        "Resource": {
            "Parameters": {"speedOfSound": SPEED_M_S},
            "RcvBuffer": {"numFrames": frames, "lastFrame": frames - 1 or 1},
        },
        "TW": {"type": "parametric", "Parameters": [5, 0.67, 2, 1], "peak": PEAK}
        | {"Wvfm1Wy": pulse, "Wvfm2Wy": pulse},
        "TX": transmits[::-1],
        "Receive": receives,
        "Event": [{"info": "wait", "tx": 0, "rcv": 0, "seqControl": 2}, *events],
        "SeqControl": [{"command": "timeToNextAcq", "argument": 200}] * 2,
        "TGC": {"Waveform": np.full(512, 500)},
        "save_raw_version": 1,
    }
