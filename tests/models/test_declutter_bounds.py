"""What holds for declutter whatever its weights are: the power floor, symmetry and gradients."""

import dataclasses

import jax
import numpy as np
import pytest
from scipy import ndimage

import deepformer_jax as df
from deepformer_jax.models.declutter.features import FEATURE_COUNT
from deepformer_jax.models.declutter.mirroring import apply_symmetrically
from tests.speckle_scans import (
    SPECKLE_GRID,
    compute_edge_levels_db,
    create_plane_waves,
    create_speckle_frames,
)
from tests.support import create_noise_frame, create_recording, relative_error

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("the declutter model")]

CLOSE_WAVES = create_plane_waves(-1, 0, 1)
WINDOW_PIXELS = (5.082, 2.31)
"""1.5 wavelengths, on `SPECKLE_GRID`."""


def form_images(frames, acquisition=CLOSE_WAVES, strength=1.0, is_black=False):
    """`is_black` saturates the network's learnt attenuation, so that it rejects every echo."""
    model = df.load_model("declutter", strength=strength)
    if is_black:
        variables = jax.tree.map(np.array, model.variables)
        (layer,) = (
            layer
            for layer in variables["params"]["_UNet_0"].values()
            if np.shape(layer.get("bias")) == (1,)
        )
        layer["bias"] += 30
        model = dataclasses.replace(model, variables=variables)
    options = {"method": model, "grid": SPECKLE_GRID, "mask_faulty_channels": False}
    return np.stack([df.form_image(frame, acquisition, **options) for frame in frames])


def compute_local_change_db(actual, expected):
    actual, expected = (
        ndimage.gaussian_filter(
            np.abs(images) ** 2, (0, *WINDOW_PIXELS), mode="constant", truncate=6
        )
        for images in (actual, expected)
    )
    return 10 * np.log10(actual / expected + 1e-12)


@pytest.fixture(scope="module")
def speckle():
    return create_speckle_frames(CLOSE_WAVES)


@pytest.mark.parametrize("strength", [0.3, 1.0])
def test_speckle_keeps_its_level_and_phase_if_the_network_rejects_it(speckle, strength):
    actual = form_images(speckle, strength=strength, is_black=True)
    expected = form_images(speckle, strength=0.0)
    assert np.abs(compute_local_change_db(actual, expected)).max() < 1.5
    assert abs(np.angle(np.vdot(expected, actual))) < 0.02


def test_floor_does_not_restore_noise_that_differs_between_transmits():
    noise = [create_noise_frame(CLOSE_WAVES)]
    change_db = compute_local_change_db(
        form_images(noise, is_black=True), form_images(noise, strength=0.0)
    )
    assert np.median(change_db[..., 10:-10]) < -10


def test_mirrored_data_gives_the_mirrored_image(speckle):
    mirrored = form_images(speckle[:, ::-1, ::-1])[..., ::-1]
    assert relative_error(mirrored, form_images(speckle)) < 1e-3


def test_accelerator_batch_of_halves_matches_cpu_loop(monkeypatch):
    features = jax.random.uniform(jax.random.key(0), (8, FEATURE_COUNT, 24))

    def form_image():
        return apply_symmetrically(lambda half: half.cumsum(-1).sum(2), features, False)

    expected = form_image()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    np.testing.assert_allclose(form_image(), expected, rtol=1e-5)


@pytest.mark.xfail(
    reason="at depths under 26 wavelengths, the edges are 1.0 to 1.5 dB too dark",
    raises=AssertionError,
    strict=True,
)
def test_network_does_not_darken_the_edges_of_one_plane_wave():
    """Relative to retrospective DAS, whose own edges tests/core/test_retrospective.py checks."""
    scan = create_plane_waves(0)
    frames = create_speckle_frames(scan, 8)
    actual, expected = (compute_edge_levels_db(form_images(frames, scan, s)) for s in (1.0, 0.0))
    np.testing.assert_allclose(actual, expected, atol=0.5)


def test_strength_blends_levels_from_retrospective_das():
    """Of noise, which the floor mostly leaves to the network."""
    noise = [create_noise_frame(CLOSE_WAVES)]
    none, half, full = (np.abs(form_images(noise, strength=s)) for s in (0.0, 0.5, 1.0))
    plain = df.form_image(
        noise[0], CLOSE_WAVES, method="rdas", grid=SPECKLE_GRID, mask_faulty_channels=False
    )
    assert relative_error(none[0], np.abs(plain)) < 1e-3
    assert np.quantile(np.abs(half / np.sqrt(none * full) - 1), 0.25) < 1e-3


def test_level_change_is_the_local_power_over_retrospective_das(speckle, tmp_path):
    """Speckle, noise and a blank frame, which the model keeps, lowers and cannot change."""
    noise = speckle.std() * create_noise_frame(CLOSE_WAVES)
    recording = create_recording(CLOSE_WAVES, [speckle[0], noise, 0 * noise])
    options = {"grid": SPECKLE_GRID, "mask_faulty_channels": False}
    images = df.reconstruct(recording, model="declutter", **options)
    expected = compute_local_change_db(
        images.envelope[:2], df.reconstruct(recording[:2], method="rdas", **options).envelope
    )
    assert expected[1].mean() < expected[0].mean() - 3
    np.testing.assert_allclose(images.level_change_db[:2], expected, atol=0.2)
    assert not images[2].level_change_db.any()
    df.save_images(images, tmp_path / "a.npz")
    stored = np.load(tmp_path / "a.npz")["level_change_db"]
    np.testing.assert_array_equal(stored, images.level_change_db)


def test_image_is_interpolated_to_pixels_that_the_model_does_not_support(speckle, log):
    """At strength 0 it is retrospective DAS, which can be formed on any pixels directly."""
    x_m, z_m = np.meshgrid(np.linspace(-2.5e-3, 2.5e-3, 18), np.linspace(4e-3, 7e-3, 19))
    x_m[0, 0] = 5e-3
    options = {"grid": df.Grid.from_points(x_m, z_m + 0.1 * x_m), "mask_faulty_channels": False}
    recording = create_recording(CLOSE_WAVES, speckle)
    actual = df.reconstruct(recording, model=df.load_model("declutter", strength=0.0), **options)
    expected = df.form_image(speckle[0], CLOSE_WAVES, method="rdas", **options)
    assert relative_error(actual.iq[0, 1:], expected[1:]) < 0.05
    assert actual.level_change_db.shape == actual.iq.shape
    assert actual.iq[0, 0, 0] == 0
    assert "1 of the grid's 342 pixels are outside the scan" in log.text


def test_image_follows_the_gain_and_sign_of_the_samples(speckle):
    assert relative_error(form_images(-0.01 * speckle), -0.01 * form_images(speckle)) < 1e-3
    assert not form_images(0 * speckle).any()


@pytest.mark.parametrize("name", ["rdas", "declutter"])
def test_gradients_match_finite_differences(name):
    method = df.load_model(name) if name == "declutter" else name
    grid = df.Grid.from_axes(SPECKLE_GRID.origin_x_m[:12], SPECKLE_GRID.depth_m[:16])
    options = {"method": method, "grid": grid, "mask_faulty_channels": False}
    frame, direction = create_speckle_frames(CLOSE_WAVES, 2)
    weights = np.random.default_rng(0).uniform(size=grid.shape)

    @jax.jit
    @jax.value_and_grad
    def compute_loss(change):
        """`change` holds a fraction of `direction` and a sound speed offset in units of 300 m/s."""
        speed_m_s = CLOSE_WAVES.sound_speed_m_s + 300 * change[1]
        samples = frame + change[0] * (frame + direction)
        image = df.form_image(samples, CLOSE_WAVES, sound_speed_m_s=speed_m_s, **options)
        return (weights * (image.real**2 + image.imag**2)).sum()

    step = 2e-3
    expected = [
        (compute_loss(step * axis)[0] - compute_loss(-step * axis)[0]) / (2 * step)
        for axis in np.eye(2)
    ]
    # Linear interpolation makes the derivative jump, so it is averaged over the same interval.
    offsets = np.linspace(-step, step, 17)
    actual = [
        np.mean([compute_loss(offset * axis)[1] @ axis for offset in offsets]) for axis in np.eye(2)
    ]
    np.testing.assert_allclose(actual, expected, rtol=0.03)
