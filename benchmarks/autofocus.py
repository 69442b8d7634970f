"""A sound-speed map from a full-matrix capture, beside gradient ascent through zea's beamformer.

Both maps are scored by the same retrospective DAS. The peer stops at the first step within
`SSIM_TOLERANCE` of the lower of our SSIM and its own best. Only it is told the true image.
"""

import itertools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import platformdirs
import scipy
from zea.beamform.beamformer import fnum_window_fn_hann, tof_correction
from zea.func.ultrasound import demodulate

import deepformer_jax as df
from benchmarks import wall_metrics, wall_scenes, zea_peer
from benchmarks.timing import Row, create_row, time_methods
from benchmarks.wall_scenes import SAMPLES_PER_PERIOD, SOUND_SPEED_M_S

SPLIT, NAME = "validation", "linear_0.8"
SCENE = wall_scenes.SCENES[SPLIT][NAME]
WORK = "48 × 48 traces through a simulated body wall, RF to a map of the same SSIM"
SSIM_TOLERANCE, MAX_STEP_COUNT = 0.01, 30
STEP_SIZES_M_S, MOMENTUM = (8.0, 16.0, 32.0), 0.7
"""The peer gets the best of these first steps."""


def measure_rows() -> list[Row]:
    directory = platformdirs.user_cache_path("deepformer-jax") / "scenes"
    arrays = wall_scenes.load_scene(directory, SPLIT, NAME)
    recording = df.Recording.from_array(
        arrays["wall"].astype(np.float32),
        axes=["transmit", "channel", "sample"],
        sampling_frequency_hz=SAMPLES_PER_PERIOD * SCENE.center_frequency_hz,
        center_frequency_hz=SCENE.center_frequency_hz,
        probe={"elements": SCENE.element_count, "pitch_m": SCENE.probe.pitch_m},
        transmits={"kind": "single-element", "origin_x_m": SCENE.probe.element_x_m},
    )
    regions = wall_metrics.create_regions(SCENE, arrays)
    reference_db = wall_metrics.normalize_db(arrays["reference"], regions.speckle)

    def measure_ssim(speeds: df.SoundSpeedMap) -> float:
        focused = df.adjust(recording, sound_speed_m_s=speeds)
        envelope = df.reconstruct(focused, method="rdas", grid=SCENE.create_grid()).envelope[0]
        image_db = wall_metrics.normalize_db(envelope, regions.speckle)
        return float(wall_metrics.compute_scores(SCENE, regions, image_db, reference_db)["ssim"])

    own_ssim, iterate_maps = (
        measure_ssim(df.estimate_sound_speed_map(recording)),
        _prepare_zea(recording),
    )
    runs = (itertools.islice(iterate_maps(size), MAX_STEP_COUNT) for size in STEP_SIZES_M_S)
    curves = np.array([[*map(measure_ssim, maps)] for maps in runs])
    is_reached = curves >= min(own_ssim, curves.max()) - SSIM_TOLERANCE
    step_index, size_index = np.argwhere(is_reached.T)[0].tolist()
    times = time_methods(
        {
            "ours": lambda: df.estimate_sound_speed_map(recording),
            "zea": lambda: next(
                itertools.islice(iterate_maps(STEP_SIZES_M_S[size_index]), step_index, None)
            ),
        },
        rounds=3,
    )
    more = {
        "ssim": own_ssim,
        "peer_ssim": curves[size_index, step_index],
        "peer_steps": step_index + 1,
    }
    return [create_row("autofocus", WORK, "zea", *times.values(), {}, **more)]


def _prepare_zea(recording: df.Recording) -> Callable[[float], Iterator[df.SoundSpeedMap]]:
    """The peer has our pixel density, and maximises the mean logarithm of their local power."""
    acquisition, wavelength_m, count = (
        recording.acquisition,
        SCENE.wavelength_m,
        SCENE.element_count,
    )
    x_m, z_m = acquisition.probe.element_x_m, wavelength_m * np.arange(wall_scenes.LAST_DEPTH + 1)
    pixels_m = np.stack(np.meshgrid(x_m, 0, z_m[5:]), axis=-1)[0].swapaxes(0, 1).astype(np.float32)
    rates = {
        "demodulation_frequency": acquisition.center_frequency_hz,
        "sampling_frequency": acquisition.sampling_frequency_hz,
    }
    zeros, positions_m = np.zeros(count, np.float32), np.float32(x_m[:, None] * [1, 0, 0])
    geometry = {
        **dict.fromkeys(("initial_times", "polar_angles", "focus_distances", "t_peak"), zeros),
        "t0_delays": np.zeros((count, count), np.float32),
        "tx_apodizations": np.eye(count, dtype=np.float32),
        **dict.fromkeys(("probe_geometry", "transmit_origins"), positions_m),
        "sos_grid_x": np.float32(x_m),
        "sos_grid_z": np.float32(z_m),
    }
    window = np.float32(scipy.signal.windows.gaussian(17, 4))

    @jax.jit
    @jax.grad
    def compute_gradient(speeds_m_s: jax.Array, iq: jax.Array) -> jax.Array:
        def compute_power(row_m: jax.Array) -> jax.Array:
            delayed = tof_correction(
                iq,
                row_m,
                sound_speed=SOUND_SPEED_M_S,
                f_number=0.75,
                fnum_window_fn=fnum_window_fn_hann,
                sos_map=speeds_m_s,
                **rates,
                **geometry,
            )
            return jnp.sum(delayed.sum(axis=(0, 2)) ** 2, axis=-1)

        power = jax.lax.map(jax.checkpoint(compute_power), pixels_m)
        return jnp.log(jax.scipy.signal.convolve2d(power, np.outer(window, window), "same")).mean()

    def iterate_maps(step_size_m_s: float) -> Iterator[df.SoundSpeedMap]:
        iq = demodulate(zea_peer.convert_to_zea_layout(recording[0]), **rates)
        speeds_m_s, velocity, scale = np.full((len(z_m), count), SOUND_SPEED_M_S), 0.0, 0.0
        while True:
            gradient = scipy.ndimage.gaussian_filter(compute_gradient(speeds_m_s, iq), 1.5)
            scale = scale or step_size_m_s / np.abs(gradient).max()
            velocity = MOMENTUM * velocity + scale * gradient
            speeds_m_s = np.clip(speeds_m_s + velocity, 1300, 1800)
            yield df.SoundSpeedMap(speeds_m_s, x_m, z_m)

    return iterate_maps
