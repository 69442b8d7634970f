"""The scorer of the body-wall scenes, on inputs with known answers."""

import numpy as np
import pytest

from benchmarks import wall, wall_metrics, wall_scenes

SCENE = wall_scenes.SCENES["validation"]["linear_0.8"]


def test_reference_and_synthesized_lines_focus_a_point():
    scene = wall_scenes.Scene(0, 3e6, 12, 0.9, lesion_db=0, radius=80)
    grid, pixel = scene.create_grid(), (40, 7)
    offsets_m = scene.probe.element_positions_m - [grid.x_m[pixel], grid.z_m[pixel]]
    periods = np.linalg.norm(offsets_m, axis=1) / scene.wavelength_m
    lag = (
        np.arange(400) / wall_scenes.SAMPLES_PER_PERIOD - np.add.outer(periods, periods)[..., None]
    )
    capture = np.exp(-(lag**2)) * np.cos(2 * np.pi * lag)
    reference = wall_scenes.focus_capture(scene, capture)
    assert reference[pixel] == reference.max() == pytest.approx(1, abs=0.01)
    envelope = wall.reconstruct_row(scene, {"wall": capture}, "all", method="das")
    assert envelope[pixel] == envelope.max()


def test_scores_recover_known_levels():
    rng = np.random.default_rng(0)
    regions = wall_metrics.create_regions(SCENE, wall_scenes.draw_targets(SCENE, rng))
    reference = rng.rayleigh(size=regions.speckle.shape)
    for inside, _ in regions.cysts:
        reference[inside] *= 0.01
    reference[regions.sheet[0]] = 4 * reference[regions.speckle].mean()
    image = 7 * reference * np.geomspace(1, 10, len(reference))[:, None]
    image_db, reference_db = (
        wall_metrics.normalize_db(v, regions.speckle) for v in (image, reference)
    )
    scores = wall_metrics.compute_scores(SCENE, regions, image_db, reference_db)
    assert scores["ssim"] == pytest.approx(1, abs=1e-3)
    assert scores["gcnr"] > 0.98
    assert scores["contrast_db"] == pytest.approx(-40, abs=1)
    assert scores["sheet_db"] == pytest.approx(12, abs=1)
    assert scores["speckle_snr"] == pytest.approx(1.91, abs=0.06)
    assert scores["false_dark_db"] == pytest.approx(0, abs=1e-6)
    image_db[:24, 24:40] -= 6
    darkened = wall_metrics.compute_scores(SCENE, regions, image_db, reference_db)
    assert -6.001 < darkened["false_dark_db"] < -3
