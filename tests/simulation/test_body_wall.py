"""Convex and phased probes, walls, sheets and the clean image, against geometry."""

import numpy as np
import pytest
import scipy.signal

import deepformer_jax as df
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.datasets.targets import CleanTarget
from deepformer_jax.evaluation.clean_image import compare_with_clean
from deepformer_jax.simulation import acoustics, receiver
from deepformer_jax.simulation.cohort import Cohort, simulate_sweep
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scenes import Scene, Sheet, Wire, create_scene_phantom
from tests.simulation.support import beamform_transmit
from tests.support import TINY, find_peak_near, relative_error

SCANNER = TINY.model_copy(update={"channels": 24, "pitch_m": 0.15e-3})
LATTICE = acoustics.create_lattice(SCANNER)
RECIPE = df.Recipe(f_number=1, target="clean")


def simulate_scene(scene, scanner=SCANNER, **conditions):
    phantom = create_scene_phantom(scene, scanner, 0)
    return simulate(scanner, phantom, conditions=Conditions(**conditions))


def create_wire_scene(x_m, z_m):
    return Scene(wires=(Wire(x_m, z_m, 15),), background_db=-np.inf)


def compute_matrices(screen_delay_s=None):
    scatterers = create_scene_phantom(create_wire_scene(0.5e-3, 7e-3), SCANNER, 0)(LATTICE, 0.0)
    screens = None
    if screen_delay_s is not None:
        # Three screens, as in a wall, so that the other tests share the compiled program.
        screens = acoustics.PhaseScreens(np.full(3, 1e-9), np.outer([1, 0, 0], screen_delay_s))
    blocks = acoustics.iterate_full_matrices(SCANNER, scatterers, 1540.0, screens)
    return np.concatenate(list(blocks))[: len(acoustics.compute_frequencies_hz(SCANNER))]


@pytest.mark.slow
def test_screen_on_the_probe_delays_each_element_both_ways():
    position_m = acoustics.compute_screen_positions_m(SCANNER)
    delay_s = 40e-9 * np.sin(2 * np.pi * 4 * position_m / (len(position_m) * position_m[1]))
    frequency_hz = acoustics.compute_frequencies_hz(SCANNER)[:, None]
    response = np.exp(-2j * np.pi * frequency_hz * delay_s[: 2 * SCANNER.elements : 2])
    unaberrated = compute_matrices()
    assert relative_error(compute_matrices(0 * delay_s), unaberrated) < 1e-3
    expected = unaberrated * response[:, :, None] * response[:, None]
    assert relative_error(compute_matrices(delay_s), expected) < 0.05


@pytest.mark.parametrize(
    ("changes", "point_m"),
    [
        ({"radius_m": 6e-3}, (2.4e-3, 6e-3)),
        ({"wave": "sector", "waves": 24, "max_angle_deg": 30}, (2.6e-3, 6e-3)),
        ({"wave": "diverging", "waves": 3, "focus_m": 2e-3}, (-2.8e-3, 6e-3)),
    ],
)
@pytest.mark.slow
def test_echo_times_match_geometry_beyond_the_array(changes, point_m):
    scanner = SCANNER.model_copy(update=changes)
    lattice = acoustics.create_lattice(scanner)
    point_m = [axis[np.abs(axis - m).argmin()] for axis, m in zip(lattice, point_m, strict=True)]
    recording = simulate_scene(create_wire_scene(*point_m), scanner)
    one_way_s = np.linalg.norm(scanner.probe.element_positions_m - point_m, axis=1) / 1540
    envelope = np.abs(scipy.signal.hilbert(recording.clean[0]))
    expected = (one_way_s[:, None] + one_way_s) * scanner.sampling_frequency_hz
    assert np.abs(envelope.argmax(axis=-1) - expected).max() < 0.75  # 0.5 is rounding
    x_m, z_m = (center_m + np.linspace(-1e-3, 1e-3, 41) for center_m in point_m)
    direction_rad = np.arctan2(point_m[0], point_m[1] + (scanner.radius_m or 0))
    transmit = np.abs(scanner.angle_rad - direction_rad).argmin()
    image = np.abs(beamform_transmit(recording[0], recording.acquisition, transmit, x_m, z_m))
    peak_m = find_peak_near(image, *np.meshgrid(x_m, z_m), point_m)
    np.testing.assert_allclose(peak_m, point_m, atol=1e-4)


def test_tilted_sheet_reflects_like_a_mirror():
    tilt_rad, depth_m = 0.15, 5e-3
    scene = Scene(sheets=(Sheet(0, depth_m, 1, 10, tilt_rad),), background_db=-np.inf)
    envelope = np.abs(scipy.signal.hilbert(simulate_scene(scene).clean[0]))
    elements_m, normal = SCANNER.probe.element_positions_m, [-np.sin(tilt_rad), np.cos(tilt_rad)]
    mirrored_m = elements_m + 2 * np.outer(([0, depth_m] - elements_m) @ normal, normal)
    path_m = np.linalg.norm(elements_m - mirrored_m[:, None], axis=-1)
    expected = path_m / 1540 * SCANNER.sampling_frequency_hz
    assert np.abs(envelope.argmax(axis=-1) - expected).max() < 1


def test_reverberation_has_its_stated_level():
    frame = simulate_scene(Scene(background_db=-np.inf), reverberation_db=-6.0)[0]
    middle = frame[..., frame.shape[-1] * 4 // 10 : frame.shape[-1] * 6 // 10]
    assert 20 * np.log10(middle.std() / receiver.SPECKLE_RMS) == pytest.approx(-6, abs=1)


@pytest.mark.slow
def test_clean_target_matches_retrospective_das_only_without_degradation():
    """At a wrong sound speed it stays where the scanner shows the wire."""
    scene = Scene(wires=(Wire(0.075e-3, 6e-3, 25),))
    grid = create_default_grid(SCANNER.create_acquisition())

    def form_clean_image(recording):
        return np.abs(CleanTarget(RECIPE)(recording, 0, grid))

    ideal, faster = simulate_scene(scene), simulate_scene(scene, sound_speed_ratio=1.03)
    degraded = simulate_scene(scene, reverberation_db=5.0, wall_m=3e-3, wall_aberration_s=30e-9)
    np.testing.assert_array_equal(degraded.clean[0], ideal.clean[0])
    ideal_image, degraded_image, faster_image = (
        np.abs(df.form_image(recording[0], recording.acquisition, method="rdas"))
        for recording in (ideal, degraded, faster)
    )
    clean = form_clean_image(ideal)
    assert 20 * np.log10(ideal_image.max() / clean.max()) == pytest.approx(0, abs=1.5)
    scores = [compare_with_clean(image, clean, False)[0] for image in (ideal_image, degraded_image)]
    assert scores[0] > 0.7 > 0.5 > scores[1]
    assert faster_image.argmax() == form_clean_image(faster).argmax()


@pytest.mark.parametrize("changes", [{}, {"wave": "plane-wave"}], ids=["focused", "plane-wave"])
@pytest.mark.slow
def test_clean_target_has_the_speckle_level_of_retrospective_das(changes):
    recording = simulate_scene(Scene(), SCANNER.model_copy(update=changes))
    grid = create_default_grid(recording.acquisition)
    image = df.form_image(recording[0], recording.acquisition, method="rdas")
    clean = CleanTarget(RECIPE)(recording, 0, grid)
    is_inner = (np.abs(grid.x_m) < 1.2e-3) & (grid.z_m > 3e-3)
    ratio = np.linalg.norm(clean[is_inner]) / np.linalg.norm(image[is_inner])
    assert 20 * np.log10(ratio) == pytest.approx(0, abs=0.6)


def test_clean_score_ignores_depth_gain():
    clean = np.random.default_rng(0).rayleigh(size=(60, 30))
    gain = 10 ** (np.linspace(-1, 1, 60)[:, None] ** 2)
    assert compare_with_clean(7 * clean * gain, clean, False)[0] > 0.9999


def test_wide_cohort_draws_every_probe_and_wave():
    cohort = Cohort(varied="wide", body_wall=True, frames_per_scan=1)
    missing = {("focused", "linear"), ("focused", "sector"), ("focused", "convex")}
    missing |= {("plane-wave", "linear"), ("diverging", "sector")}
    for index in range(60):
        scan = simulate_sweep(cohort, str(index), "carotid", "left", "transverse").acquisition
        shape = "convex" if scan.probe.is_convex else create_default_grid(scan).scan
        missing.discard((scan.transmits.kind, shape))
        if not missing:
            break
    assert not missing
