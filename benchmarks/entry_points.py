"""`python -m benchmarks.entry_points` times the library's functions on two sizes of input.

The input is 16 simulated frames of three plane waves. The larger is ten times as deep.
"""

import dataclasses
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import deepformer_jax as df
from benchmarks.timing import time_methods
from deepformer_jax.simulation import phantoms
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner

DEPTHS_M, FRAME_COUNT, PRF_HZ = (0.01, 0.1), 16, 1000.0
Calls = dict[str, Callable[[], Any]]


def main() -> None:
    for depth_m in DEPTHS_M:
        recording = _create_recording(depth_m)
        with tempfile.TemporaryDirectory() as directory:
            calls = _list_imaging_calls(recording) | _list_image_calls(recording, Path(directory))
            for name, call in calls.items():
                seconds, first_seconds, _ = time_methods({name: call}, rounds=3)[name]
                times = {"seconds": round(seconds, 4), "first_seconds": round(first_seconds, 2)}
                print(json.dumps({"name": name, "depth_m": depth_m, **times}), flush=True)


def _create_recording(depth_m: float) -> df.Recording:
    scanner = Scanner(elements=64, channels=64, wave="plane-wave", waves=3, depth_m=depth_m)
    recording = simulate(scanner, phantoms.create_cyst_phantom((0.0, 6e-3), 2e-3, seed=0))
    noise = np.random.default_rng(0).integers(-9, 9, (FRAME_COUNT, *recording[0].shape), np.int16)
    frames = recording[0] // 2 + noise
    return dataclasses.replace(recording, n_frames=FRAME_COUNT, read_frame=frames.__getitem__)


def _list_imaging_calls(recording: df.Recording) -> Calls:
    """Return the calls that take channel data."""
    frame, acquisition = recording[0], recording.acquisition
    one_frame, declutter = dataclasses.replace(recording, n_frames=1), df.load_model("declutter")
    delays_s = np.random.default_rng(0).normal(0, 1e-8, frame.shape[1])
    methods = {name: name for name in ("das", "rdas", "dmas", "mv", "cf", "slsc")}
    return {
        **{
            f"form_image {name}": lambda m=method: df.form_image(frame, acquisition, method=m)
            for name, method in (methods | {"declutter": declutter}).items()
        },
        "select": lambda: recording.select(transmits=[0, 2])[0],
        "doppler": lambda: df.doppler(recording, prf_hz=PRF_HZ),
        "compare": lambda: df.compare(one_frame, methods=["das", "rdas"]),
        "estimate_element_delays_s": lambda: df.estimate_element_delays_s(one_frame),
        "remove_element_delays": lambda: df.remove_element_delays(frame, acquisition, delays_s),
    }


def _list_image_calls(recording: df.Recording, directory: Path) -> Calls:
    """Return the calls that take images, and those that save."""
    images, flow = df.reconstruct(recording), df.doppler(recording, prf_hz=PRF_HZ)
    iq, envelope, grid, model = images.iq, images.envelope[0], images.grid, df.load_model("builtin")
    left, right = np.array_split(envelope, 2, axis=1)
    point = np.exp(-((np.hypot(grid.x_m, grid.z_m - 5e-3) / 5e-4) ** 2))
    return {
        "filter_clutter_polynomial": lambda: df.filter_clutter_polynomial(iq),
        "filter_clutter_svd": lambda: df.filter_clutter_svd(iq),
        "estimate_doppler": lambda: df.estimate_doppler(iq, prf_hz=PRF_HZ, center_frequency_hz=7e6),
        "to_bmode": lambda: df.to_bmode(iq, envelope.max()),
        "compute_gcnr": lambda: df.compute_gcnr(left, right),
        "compute_cnr": lambda: df.compute_cnr(left, right),
        "compute_contrast_db": lambda: df.compute_contrast_db(left, right),
        "compute_speckle_snr": lambda: df.compute_speckle_snr(envelope),
        "compute_fwhm": lambda: df.compute_fwhm(point.max(axis=1), grid.z_m[:, 0]),
        "measure_point_spread": lambda: df.measure_point_spread(
            point, grid, center_m=(0.0, 5e-3), radius_m=2e-3
        ),
        "ms_ssim": lambda: df.ms_ssim(images.bmode[:2], images.bmode[2:4]),
        "save_doppler": lambda: df.save_doppler(flow, directory / "flow.png"),
        "save_model": lambda: df.save_model(model, directory / "model.safetensors"),
    }


if __name__ == "__main__":
    main()
