"""Equal settings give equal images, however a method or a model is passed."""

import functools
import inspect
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.imaging.options import Keywords, Options
from tests.support import (
    ELEMENT_X_M,
    PLANE_WAVE,
    create_acquisition,
    create_noise_frame,
    create_point_frame,
    create_recording,
    relative_error,
)

FRAME = 1e3 * create_point_frame((0.1e-3, 9e-3)).astype(np.float32) + create_noise_frame(PLANE_WAVE)
RECORDING = create_recording(PLANE_WAVE, [FRAME])
STORED = Path(__file__).parents[1] / "stored"


def reconstruct(**options):
    return df.reconstruct(RECORDING, lines_per_transmit=1, **options)


@pytest.mark.parametrize("method", ["rdas", "mv", "declutter"])
def test_equal_recipes_give_equal_pipelines(method):
    recipes = df.Recipe(), df.Recipe(**df.Recipe().model_dump())
    assert recipes[0] == recipes[1]
    first, second = (df.Reconstructor(RECORDING, method=method, recipe=r) for r in recipes)
    assert first.pipeline.recipe == second.pipeline.recipe
    assert first.pipeline.recipe.f_number == (1.5 if method == "mv" else 1)
    assert first.grid.shape == second.grid.shape
    if method == "rdas":
        np.testing.assert_array_equal(first(FRAME).iq, second(FRAME).iq)


def test_stated_value_applies_even_if_it_is_another_methods_default():
    recipe = df.Recipe(f_number=1.5, grid={"lines_per_transmit": 1})
    assert df.Reconstructor(RECORDING, method="rdas", recipe=recipe).pipeline.recipe.f_number == 1.5
    assert df.Reconstructor(RECORDING, method="mv", recipe=recipe).grid.shape[1] == 32
    assert df.Reconstructor(RECORDING, method="mv").grid.shape[1] > 32


@pytest.mark.slow
def test_minimum_variance_function_follows_the_recipe():
    recipe = df.Recipe(loading=1)
    expected = reconstruct(method="mv", recipe=recipe).iq
    assert relative_error(reconstruct(method="mv").iq, expected) > 0.01
    assert (
        relative_error(reconstruct(method=df.minimum_variance, recipe=recipe).iq, expected) < 1e-5
    )
    grids = (
        df.Reconstructor(RECORDING, method=method, recipe=df.Recipe(loading=0.1)).grid
        for method in ("mv", df.minimum_variance)
    )
    assert len({grid.shape for grid in grids}) == 1


def test_wrapped_coherence_has_the_same_brightness():
    expected = reconstruct(method=df.coherence_factor)
    np.testing.assert_array_equal(expected.bmode, expected.envelope.clip(0, 1))
    actual = reconstruct(method=lambda channels: df.coherence_factor(channels))
    np.testing.assert_allclose(actual.bmode, expected.bmode, atol=1e-6)


@pytest.mark.parametrize(
    ("beamformer", "keeps_phase"),
    [
        (df.delay_multiply_and_sum, False),
        (lambda channels: df.delay_and_sum(channels).conj(), False),
        (lambda channels: jnp.abs(df.delay_and_sum(channels)), False),
        (lambda channels: df.coherence_factor(channels) * df.delay_and_sum(channels), True),
    ],
    ids=["dmas", "conjugate", "envelope", "cf"],
)
def test_doppler_accepts_a_wrapped_beamformer_only_if_it_keeps_the_phase(beamformer, keeps_phase):
    loop = create_recording(PLANE_WAVE, [FRAME] * 4)
    create_stream = functools.partial(
        df.DopplerStream, loop, prf_hz=1e3, method=lambda channels: beamformer(channels)
    )
    if keeps_phase:
        assert len(create_stream()) == 1
    else:
        with pytest.raises(df.InputError, match="Doppler needs the echoes' phase"):
            create_stream()


def test_declared_traits_replace_the_defaults_and_leave_the_function_unchanged():
    decorate = df.declare_traits(output="coherence", keeps_phase=False, line_step=0.1, f_number=2.0)
    declared = df.Reconstructor(RECORDING, method=decorate(df.delay_and_sum)).pipeline
    original = df.Reconstructor(RECORDING, method=df.delay_and_sum).pipeline
    assert (declared.traits.output, declared.recipe.f_number) == ("coherence", 2)
    assert (original.traits.output, original.recipe.f_number) == ("amplitude", 1.5)
    # The pitch is 0.2 mm, and a beam is 2 × 0.308 mm wide.
    assert (declared.lines_per_transmit, original.lines_per_transmit) == (4, 1)
    with pytest.raises(df.InputError, match=r"line_step.*got -1"):
        df.declare_traits(line_step=-1.0)


@pytest.mark.parametrize("keyword", ["model", "method"])
@pytest.mark.parametrize("source", ["declutter", STORED / "weights_1/declutter.safetensors"])
def test_name_or_path_is_accepted_as_a_model(keyword, source, monkeypatch):
    expected = df.load_model(source)
    monkeypatch.setattr(type(expected), "find_mismatches", lambda *_: [])
    assert df.Reconstructor(RECORDING, **{keyword: source}).pipeline.method.spec == expected.spec


def test_depth_range_extends_a_recipes_depths_at_the_same_step():
    """A run's recipe holds the depths that it was trained on."""
    recipe = df.Recipe(grid={"start_m": 4e-3, "stop_m": 6e-3, "depths": 21})
    grid = df.Reconstructor(RECORDING, recipe=recipe, depth_range_m=(2e-3, 12e-3)).grid
    np.testing.assert_allclose(grid.depth_m, np.linspace(2e-3, 12e-3, 101))
    grid = df.Reconstructor(RECORDING, recipe=recipe, depth_range_m=(0, 0.5)).grid
    assert grid.depth_m[[0, -1]] == pytest.approx(PLANE_WAVE.depth_range_m, abs=1e-4)


def test_big_endian_frame_gives_the_same_image():
    live = df.Reconstructor(RECORDING)
    np.testing.assert_array_equal(live(FRAME.astype(">f4")).iq, live(FRAME).iq)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dsa"}, "method is 'dsa'; expected das, rdas"),
        ({"method": "mv", "model": "builtin"}, "model rules out method, which is 'mv'"),
        ({"method": "rdas", "apodization": "hann"}, "rdas rules out apodization, which is 'hann'"),
        ({"model": "builtin", "interpolate": True}, "model rules out interpolate"),
        ({"model": 3}, "model has type int"),
        ({"keep_evry": 2}, "unknown key keep_evry; did you mean keep_every"),
    ],
)
def test_invalid_option_raises_input_error(options, message):
    with pytest.raises(df.InputError, match=message):
        df.reconstruct(RECORDING, **options)


@pytest.mark.parametrize("name", ["Reconstructor", "Stream", "reconstruct", "export_reconstructor"])
def test_signature_and_type_hints_list_every_option(name):
    assert list(Keywords.__annotations__) == list(Options.model_fields)
    assert set(Options.model_fields) < set(inspect.signature(getattr(df, name)).parameters)


def test_function_without_declared_traits_is_exported_with_its_iq(tmp_path):
    path = tmp_path / "imager.stablehlo"
    df.export_reconstructor(RECORDING, path, method=lambda channels: channels.values.mean(axis=0))
    exported = jax.export.deserialize(bytearray(path.read_bytes()))
    assert set(jax.eval_shape(exported.call, FRAME)) == {"bmode", "envelope", "iq"}


@pytest.mark.parametrize("beamformer", [lambda _: None, lambda channels: (channels.x_m,) * 2])
def test_compare_refuses_a_function_that_returns_no_array(beamformer):
    with pytest.raises(df.InputError, match=r"method returned shape \(\)"):
        df.compare(RECORDING, methods=[beamformer])


def test_form_image_adds_no_lines_for_a_model_that_supports_the_scan():
    acquisition = create_acquisition(ELEMENT_X_M[::2], focus_m=8e-3)
    form_image = functools.partial(df.form_image, acquisition=acquisition, method="builtin")
    image = jax.eval_shape(form_image, create_noise_frame(acquisition))
    assert image.shape[1] == len(acquisition.transmits)
