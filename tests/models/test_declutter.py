"""The shipped declutter model invents and hides nothing, on simulated scenes that it never saw."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import deepformer_jax as df
from deepformer_jax.core.metrics import compute_contrast_db, compute_speckle_snr
from deepformer_jax.datasets.targets import CleanTarget
from deepformer_jax.evaluation.clean_image import compare_with_clean
from deepformer_jax.models import shipped
from deepformer_jax.simulation.conditions import Conditions
from deepformer_jax.simulation.scan import simulate
from deepformer_jax.simulation.scanner import Scanner
from deepformer_jax.simulation.scenes import Lesion, Scene, Wire, create_scene_phantom
from deepformer_jax.workflows.config import Config
from tests.support import capture_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("the declutter model")]

SCANNER = Scanner(
    elements=56,
    channels=56,
    pitch_m=0.31e-3,
    center_frequency_hz=4e6,
    sampling_frequency_hz=16e6,
    depth_m=23e-3,
    focus_m=15e-3,
    transmit_elements=25,
    edge_aperture="truncated",
)
MEDIA = {
    "ideal": Conditions(),
    "wall": Conditions(
        wall_m=6e-3, wall_aberration_s=25e-9, reverberation_db=-14.0, noise_db=-45.0
    ),
}
DEPTH_RANGE_M = (7e-3, 22e-3)
LESIONS = tuple(
    Lesion(x_m, z_m, 2.1e-3, level_db)
    for x_m, z_m, level_db in [
        (-5.4e-3, 11e-3, -20),
        (0, 11e-3, -6),
        (5.4e-3, 11e-3, -12),
        (-5.4e-3, 18e-3, -3),
        (0, 18e-3, 12),
        (5.4e-3, 18e-3, 6),
    ]
)


CLEAN_IMAGES = {}
"""Of each scene. Both media have the same."""


class Images:
    """A scene's image from half the lines, and its clean image on the same pixels."""

    def __init__(self, scene, conditions):
        self.scene, phantom = scene, create_scene_phantom(scene, SCANNER, seed=11)
        recording = simulate(SCANNER, phantom, conditions=conditions, seed=11)
        self.recording = dataclasses.replace(recording, read_frame=[recording[0]].__getitem__)
        reconstructor = self.create_reconstructor(model=df.load_model("declutter"))
        self.grid, self.actual = reconstructor.grid, reconstructor(self.recording[0]).envelope

    @property
    def clean(self):
        if self.scene not in CLEAN_IMAGES:
            CLEAN_IMAGES[self.scene] = np.abs(
                CleanTarget(df.Recipe())(self.recording, 0, self.grid)
            )
        return CLEAN_IMAGES[self.scene]

    def create_reconstructor(self, **options):
        layout = {"keep_every": 2, "lines_per_transmit": 1, "depth_range_m": DEPTH_RANGE_M}
        return df.Reconstructor(self.recording, **layout, **options)

    def compute_distance_m(self, target):
        return np.hypot(self.grid.x_m - target.x_m, self.grid.z_m - target.z_m)

    def compute_contrast_error_db(self, inside, outside):
        actual, expected = (
            compute_contrast_db(image[inside], image[outside])
            for image in (self.actual, self.clean)
        )
        return actual - expected


@pytest.fixture(scope="module", params=MEDIA.values(), ids=MEDIA)
def conditions(request):
    return request.param


@pytest.fixture(scope="module")
def lesions(conditions):
    return Images(Scene(lesions=LESIONS), conditions)


def test_weights_come_from_the_declutter_config():
    assert shipped.get_path("declutter").stat().st_size < 2e6
    script = (Path(__file__).parents[2] / "launch/declutter.sh").read_text()
    expected = df.load_config("declutter", re.findall(r"train\.\w+=\S+", script))
    stored = Config(**shipped.load("declutter")[1]["config"])
    assert stored.recipe.resolve() == expected.recipe.resolve()
    assert stored.model_dump(exclude={"recipe"}) == expected.model_dump(exclude={"recipe"})


def expect_failure_through_wall(request, conditions, reason):
    """Mark a requirement that the shipped weights miss. docs/models.md lists these failures."""
    is_wall = conditions is MEDIA["wall"]
    request.applymarker(pytest.mark.xfail(is_wall, reason=reason, strict=True))


@pytest.mark.parametrize("lesion", LESIONS, ids=lambda lesion: f"{lesion.level_db} dB")
def test_graded_lesion_keeps_its_contrast(request, conditions, lesions, lesion):
    if lesion.level_db == -20:
        expect_failure_through_wall(request, conditions, "clutter is as strong as its echoes")
    background = np.min([lesions.compute_distance_m(other) for other in LESIONS], axis=0) > 2.6e-3
    distance_m = lesions.compute_distance_m(lesion)
    inside, ring = distance_m < 1.5e-3, background & (distance_m < 4.5e-3)
    assert abs(lesions.compute_contrast_error_db(inside, ring)) < 2


def test_image_is_closer_to_clean_than_retrospective_das(lesions):
    model = df.load_model("declutter", strength=0.0)
    plain = lesions.create_reconstructor(model=model)(lesions.recording[0]).envelope
    actual, baseline = (
        compare_with_clean(image, lesions.clean, False)[0] for image in (lesions.actual, plain)
    )
    assert actual >= baseline


def test_lateral_gradient_of_50_db_stays_linear():
    """Without a wall, whose reverberation would be stronger than the darkest echoes."""
    half_width_m = 7.5e-3
    scene = Scene(background_db=-12, gradient_db_m=25 / half_width_m)
    images = Images(scene, MEDIA["ideal"])
    x_m = images.grid.origin_x_m
    profile_db = ndimage.uniform_filter1d(20 * np.log10(images.actual).mean(axis=0), 3)
    error_db = (profile_db - scene.gradient_db_m * x_m)[np.abs(x_m) < half_width_m]
    assert np.abs(error_db - error_db.mean()).max() < 2


def test_small_lesions_and_weak_echo_in_a_cyst_survive(request, conditions):
    cyst, echo = Lesion(3e-3, 15e-3, 3.5e-3, -np.inf), Wire(3e-3, 15e-3, -8)
    small = Lesion(-4e-3, 12e-3, 0.5e-3, -np.inf), Lesion(-4e-3, 18e-3, 0.5e-3, 10)
    images = Images(Scene(lesions=(cyst, *small), wires=(echo,)), conditions)
    background = images.compute_distance_m(cyst) > 4.2e-3
    on_echo = images.compute_distance_m(echo) < 0.25e-3
    for lesion in small:
        inside = images.compute_distance_m(lesion) < 0.4e-3
        contrast_db = compute_contrast_db(images.actual[inside], images.actual[background])
        assert contrast_db * np.sign(lesion.level_db) > 6
    expect_failure_through_wall(request, conditions, "the echo is visible, but too dim")
    assert abs(images.compute_contrast_error_db(on_echo, background)) < 3


def test_plain_speckle_gains_no_lesion_and_no_stripes(conditions):
    images = Images(Scene(), conditions)
    error_db = 20 * np.log10(images.actual / images.clean)[:, 3:-3]
    patches_db = ndimage.uniform_filter(error_db - error_db.mean(), (21, 7))  # 2 mm square
    assert np.abs(patches_db).max() < 3
    assert abs(error_db[:, ::2].mean() - error_db[:, 1::2].mean()) < 0.3
    assert 1.7 < compute_speckle_snr(images.actual[:, 3:-3].ravel()) < 2.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--model", "declutter", "--strength", 1.5), "expected 0 to 1"),
        (("--model", "builtin", "--strength", 0.5), "only to declutter"),
        (("--strength", 0.5), "needs --model declutter"),
    ],
)
def test_invalid_strength_is_rejected(tmp_path, capsys, options, message):
    arguments = "reconstruct", tmp_path / "scan.uff", "--out", tmp_path / "image.png"
    assert message in capture_error(capsys, *arguments, *options)
