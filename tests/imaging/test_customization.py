"""Users' own grids, windows and beamformers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.beamformers.callables import convert_to_pytree
from tests.support import (
    ELEMENT_X_M,
    FOCUSED_SCAN,
    PHASED_SCAN,
    PLANE_WAVE,
    compute_receive_times_s,
    create_acquisition,
    create_noise_frame,
    create_point_frame,
    create_pulse_echoes,
    create_recording,
    relative_error,
    run_command,
)

FRAME = create_point_frame((0.1e-3, 9e-3))
SCANS = {"plane": PLANE_WAVE, "linear": FOCUSED_SCAN, "phased": PHASED_SCAN}
PIXEL_INDEX = ([70, 85, 100, 120, 135, 150], [3, 8, 13, 19, 22, 27])
"""(depth, line) of six pixels of a default grid, in which both x and z increase."""


def reconstruct_noise(name, **options):
    """From half of the transmits, so that some pixels are between two of them."""
    recording = create_recording(SCANS[name], [create_noise_frame(SCANS[name])])
    return df.reconstruct(recording, keep_every=1 if name == "plane" else 2, **options)


@pytest.mark.parametrize("name", SCANS)
@pytest.mark.slow
def test_scattered_pixels_match_the_same_pixels_of_the_default_grid(name):
    images, rng = reconstruct_noise(name, lines_per_transmit=1), np.random.default_rng(0)
    index = rng.integers(65, 160, (6, 6)), rng.integers(0, 32, (6, 6))
    grid = df.Grid.from_points(images.x_m[index], images.z_m[index])
    assert relative_error(reconstruct_noise(name, grid=grid).iq[0], images.iq[0][index]) < 1e-3


def test_cartesian_grid_on_a_sector_scan_uses_the_transmits_that_point_at_each_pixel():
    images = reconstruct_noise("phased", lines_per_transmit=1)
    grid = df.Grid.from_axes(images.x_m[PIXEL_INDEX], images.z_m[PIXEL_INDEX])
    actual = np.diagonal(reconstruct_noise("phased", grid=grid).iq[0])
    assert relative_error(actual, images.iq[0][PIXEL_INDEX]) < 1e-3


def test_pixels_behind_the_probe_are_black_and_scattered_pixels_make_no_picture(tmp_path):
    z_m = np.tile([-9e-3, 9e-3, 12e-3], (6, 2))
    grid = df.Grid.from_points(np.full((6, 6), 0.1e-3), z_m)
    images = df.reconstruct(create_recording(PLANE_WAVE, [FRAME]), grid=grid)
    np.testing.assert_allclose(images.envelope[0], z_m == 9e-3, atol=0.05)
    df.save_images(images, tmp_path / "a.uff")
    with pytest.raises(df.InputError, match="save arrays instead"):
        df.save_images(images, tmp_path / "a.png")


def test_users_beamformer_works_like_a_built_in_one():
    def weight_by_coherence(channels):
        return df.coherence_factor(channels) * df.delay_and_sum(channels)

    recording = create_recording(PLANE_WAVE, [FRAME])
    actual, expected = (
        df.reconstruct(recording, method=method, lines_per_transmit=1)
        for method in (weight_by_coherence, "cf")
    )
    np.testing.assert_array_equal(actual.iq, expected.iq)
    assert df.reconstruct(recording, method=df.coherence_factor, lines_per_transmit=1).iq is None


def test_slsc_is_shown_on_a_linear_scale():
    images = df.reconstruct(create_recording(PLANE_WAVE, [1e3 * FRAME]), method="slsc")
    np.testing.assert_array_equal(images.bmode, images.envelope.clip(0, 1))
    assert images.bmode.max() == pytest.approx(1, abs=0.01)


def test_recipe_can_change_a_models_field_of_view_but_not_its_target():
    recording = create_recording(create_acquisition([0.0], focus_m=-3e-3), [FRAME])
    model = df.load_model("builtin")
    grid = df.Reconstructor(recording, model=model, recipe=df.Recipe(grid={"sector_deg": 30})).grid
    assert np.degrees(np.ptp(grid.angle_rad)) == pytest.approx(30)
    with pytest.raises(df.InputError, match=r"recipe.f_number is 1.0, but .* trained with 1.5"):
        df.Reconstructor(recording, model=model, recipe=df.Recipe(f_number=1))


def test_command_selects_plane_waves_by_angle_and_channels_by_index(tmp_path):
    frame = np.random.default_rng(0).normal(size=(3, 32, 512)).astype(np.float32)
    np.save(tmp_path / "a.npy", frame)
    (tmp_path / "a.yaml").write_text(
        "{axes: [transmit, channel, sample], sampling_frequency_hz: 25e6, center_frequency_hz: 5e6,"
        " probe: {elements: 32, pitch_m: 2e-4},"
        " transmits: {kind: plane-wave, angle_deg: [-5, 0, 5]}}"
    )
    selection = ("--angles", -5, "--channels", *range(31, -1, -1), "--apodization", "tukey")
    run_command("reconstruct", tmp_path / "a.npy", "--out", tmp_path / "a.npz", *selection)
    selected = df.open_recording(tmp_path / "a.npy").select(transmits=[0], channels=range(32)[::-1])
    np.testing.assert_array_equal(selected[0], frame[:1, ::-1])
    expected = df.reconstruct(selected, apodization="tukey").iq
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["iq"], expected)


def test_cartesian_grid_on_a_diverging_wave_sector_shows_a_point_beside_the_probe():
    scan, point_m = create_acquisition([0.0], focus_m=-2e-3), (9e-3, 9e-3)
    transmit_s = (np.hypot(point_m[0], point_m[1] + 2e-3) - 2e-3) / 1540
    frame = create_pulse_echoes(transmit_s + compute_receive_times_s(point_m)[None]).real
    grid = df.Grid.from_axes([point_m[0]], [point_m[1]])
    assert abs(df.form_image(frame, scan, grid=grid)[0, 0]) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("channels", [range(0, 16, 2), range(8), [0, 1, 2, 3, 12, 13, 14, 15]])
@pytest.mark.slow
def test_every_selected_channel_of_a_walking_aperture_is_used(channels):
    scan = dataclasses.replace(
        create_acquisition(ELEMENT_X_M[8:25], focus_m=8e-3),
        channel_element=np.arange(17)[:, None] + np.arange(16),
    )
    recording = create_recording(scan, [np.random.default_rng(0).normal(size=scan.shape)])
    recording = recording.select(channels=channels)
    counts = df.form_image(recording[0], recording.acquisition, method=lambda c: c.mask.sum(axis=0))
    assert counts[:, 8].max() == len(channels)


def test_one_focused_transmit_is_imaged_on_a_given_grid():
    recording = create_recording(create_acquisition([0.1e-3], focus_m=9e-3), [FRAME])
    images = df.reconstruct(recording, grid=df.Grid.from_points([[0.1e-3]], [[9e-3]]))
    assert images.envelope.item() == pytest.approx(1, abs=0.05)


@dataclasses.dataclass
class ScaledDas:
    gain: object

    def __call__(self, channels):
        return jnp.sum(jnp.asarray(self.gain)) * df.delay_and_sum(channels)


def test_changed_parameter_of_a_callable_changes_the_image():
    method, recording = ScaledDas(1.0), create_recording(PLANE_WAVE, [FRAME])
    expected = df.reconstruct(recording).iq
    for method.gain in (1.0, 1 + 2**-10, 1.0):
        actual = df.reconstruct(recording, method=method, lines_per_transmit=1).iq
        assert relative_error(actual, method.gain * expected) < 1e-5


@pytest.mark.parametrize("convert", [np.float32, lambda gain: np.full(256, gain / 256)])
def test_changed_numpy_parameter_of_a_callable_is_not_hidden_by_jit(convert):
    def scale_values(values):
        return jnp.sum(jnp.asarray(convert(gain))) * values

    apply_method = jax.jit(lambda method: method(1.0))
    for gain in (1, 1 + 2**-10, 1):
        assert apply_method(convert_to_pytree("method", scale_values, lambda: 1.0)) == gain


@pytest.mark.slow
def test_gradient_reaches_the_closure_of_a_callable():
    def compute_peak(gain):
        return jnp.abs(df.form_image(FRAME, PLANE_WAVE, method=ScaledDas(gain))).max()

    peak, gradient = jax.jit(jax.value_and_grad(compute_peak))(2.0)
    assert float(gradient) == pytest.approx(float(peak) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "function"), [("mv", df.minimum_variance), ("slsc", df.short_lag_spatial_coherence)]
)
def test_public_beamformer_is_the_method_of_that_name(name, function):
    recording = create_recording(PLANE_WAVE, [FRAME])
    actual, expected = (df.Reconstructor(recording, method=m) for m in (function, name))
    assert actual.grid.shape == expected.grid.shape
    if name == "slsc":
        np.testing.assert_array_equal(actual(FRAME).bmode, expected(FRAME).bmode)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"apodization": np.hanning}, "apodization must be written with"),
        ({"apodization": lambda offset: jnp.hanning(32)}, "a weight for each offset"),
        ({"method": lambda channels: jnp.moveaxis(channels.values, 0, -1)}, "method returned"),
        ({"grid": df.Grid.from_axes([-3, 3], [1, 7])}, "units must be SI"),
    ],
)
def test_invalid_customization_raises_input_error(options, message):
    with pytest.raises(df.InputError, match=message):
        df.reconstruct(create_recording(PLANE_WAVE, [FRAME]), **options)
