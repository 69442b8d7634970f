"""Users' own grids, windows and beamformers."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

import deepformer_jax as df
from tests.support import (
    ELEMENT_X_M,
    compute_receive_times_s,
    create_acquisition,
    create_point_frame,
    create_pulse_echoes,
    create_recording,
    relative_error,
    run_command,
)

PLANE_WAVE = create_acquisition([0.0], focus_m=np.inf)
FRAME = create_point_frame((0.1e-3, 9e-3))
FAN_RAD = np.linspace(-0.3, 0.3, 13)
SCANS = {
    "plane": PLANE_WAVE,
    "linear": create_acquisition(ELEMENT_X_M[::2], focus_m=8e-3),
    "phased": create_acquisition(0 * FAN_RAD, focus_m=8e-3, angle_rad=FAN_RAD),
}


@pytest.mark.parametrize("name", SCANS)
def test_scattered_pixels_match_the_same_pixels_of_the_default_grid(name):
    rng = np.random.default_rng(0)
    recording = create_recording(SCANS[name], [rng.normal(size=SCANS[name].shape)])
    images = df.reconstruct(recording, lines_per_transmit=2, depth_range_m=(5e-3, 12e-3))
    index = tuple(rng.integers(0, size, (6, 7)) for size in images.grid.shape)
    grid = df.Grid.from_points(images.x_m[index], images.z_m[index])
    assert relative_error(df.reconstruct(recording, grid=grid).iq[0], images.iq[0][index]) < 1e-3


def test_cartesian_grid_on_a_sector_scan_uses_the_transmits_that_point_at_each_pixel():
    recording = create_recording(
        SCANS["phased"], [np.random.default_rng(0).normal(size=(13, 32, 512))]
    )
    images = df.reconstruct(recording, lines_per_transmit=2, depth_range_m=(5e-3, 12e-3))
    grid = df.Grid.from_axes(images.x_m[[20, 60], [3, 20]], images.z_m[[20, 60], [3, 20]])
    actual = np.diagonal(df.reconstruct(recording, grid=grid).iq[0])
    assert relative_error(actual, images.iq[0, [20, 60], [3, 20]]) < 1e-3


def test_pixels_behind_the_probe_are_black_and_scattered_pixels_make_no_picture(tmp_path):
    grid = df.Grid.from_points([[0.1e-3, 0.1e-3]], [[-9e-3, 9e-3]])
    images = df.reconstruct(create_recording(PLANE_WAVE, [FRAME]), grid=grid)
    np.testing.assert_allclose(images.envelope[0, 0], [0, 1], atol=0.05)
    df.save_images(images, tmp_path / "a.uff")
    with pytest.raises(df.InputError, match="save arrays instead"):
        df.save_images(images, tmp_path / "a.png")


@pytest.mark.parametrize(
    ("apodization", "expected"),
    [
        ("rectangular", np.ones(31)),
        ("hann", scipy.signal.windows.hann(31)),
        ("tukey", scipy.signal.windows.tukey(31, 0.5)),
        (lambda offset: 1 + offset, np.linspace(0, 2, 31)),
    ],
)
def test_das_weights_each_element_by_the_window(apodization, expected):
    """At this depth, F/1.5 spans 31 elements, each of which has an echo of its own amplitude."""
    point_m, amplitudes = (ELEMENT_X_M[15], 9.00001e-3), np.linspace(1, 2, 32) ** 2
    frame = create_point_frame(point_m) * amplitudes[:, None]
    grid = df.Grid.from_axes(*np.array(point_m)[:, None])
    actual = df.form_image(frame, PLANE_WAVE, grid=grid, apodization=apodization)
    uniform = df.form_image(
        create_point_frame(point_m), PLANE_WAVE, grid=grid, apodization=apodization
    )
    mean = np.average(amplitudes[:31], weights=expected)
    assert abs(actual / uniform)[0, 0] == pytest.approx(mean, rel=3e-3)


def test_users_beamformer_works_like_a_built_in_one():
    def weight_by_coherence(channels):
        return df.coherence_factor(channels) * df.delay_and_sum(channels)

    recording = create_recording(PLANE_WAVE, [FRAME])
    actual, expected = (
        df.reconstruct(recording, method=method, lines_per_transmit=1)
        for method in (weight_by_coherence, "cf")
    )
    np.testing.assert_array_equal(actual.iq, expected.iq)
    assert df.reconstruct(recording, method=df.coherence_factor).iq is None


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
    frame = np.random.default_rng(0).normal(size=(3, 32, 64)).astype(np.float32)
    np.save(tmp_path / "a.npy", frame)
    (tmp_path / "a.yaml").write_text(
        "{axes: [transmit, channel, sample], sampling_frequency_hz: 25e6, center_frequency_hz: 5e6,"
        " probe: {elements: 32, pitch_m: 2e-4},"
        " transmits: {kind: plane-wave, angle_deg: [-5, 0, 5]}}"
    )
    selection = ("--angles", -5, 0, "--channels", 3, 4, 5, 6, "--apodization", "hann")
    run_command("reconstruct", tmp_path / "a.npy", "--out", tmp_path / "a.npz", *selection)
    selected = df.open_recording(tmp_path / "a.npy").select(transmits=[0, 1], channels=range(3, 7))
    np.testing.assert_array_equal(selected[0], frame[:2, 3:7])
    expected = df.reconstruct(selected, apodization="hann").iq
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["iq"], expected)


def test_cartesian_grid_on_a_diverging_wave_sector_shows_a_point_beside_the_probe():
    scan, point_m = create_acquisition([0.0], focus_m=-2e-3, n_samples=1024), (14e-3, 14e-3)
    transmit_s = (np.hypot(point_m[0], point_m[1] + 2e-3) - 2e-3) / 1540
    frame = create_pulse_echoes(transmit_s + compute_receive_times_s(point_m)[None], 1024).real
    grid = df.Grid.from_axes([point_m[0]], [point_m[1]])
    assert abs(df.form_image(frame, scan, grid=grid)[0, 0]) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("channels", [range(0, 16, 2), range(8), [0, 1, 2, 13, 14, 15]])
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


@pytest.mark.parametrize("convert", [float, np.float32, lambda gain: np.full(256, gain / 256)])
def test_changed_parameter_of_a_callable_changes_the_image(convert):
    method, expected = ScaledDas(None), df.form_image(FRAME, PLANE_WAVE)
    for gain in (1, 1 + 2**-10, 1):
        method.gain = convert(gain)
        assert (
            relative_error(df.form_image(FRAME, PLANE_WAVE, method=method), gain * expected) < 1e-5
        )


def test_gradient_reaches_the_closure_of_a_callable():
    def compute_peak(gain):
        return jnp.abs(df.form_image(FRAME, PLANE_WAVE, method=ScaledDas(gain))).max()

    peak, gradient = jax.value_and_grad(compute_peak)(2.0)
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
