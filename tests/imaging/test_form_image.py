"""`form_image` under JAX's transformations. Finite differences are taken in float64.

These differentiate the delays. `tests/core/test_gradients.py` differentiates each beamformer.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core import reference
from tests.support import create_recording, relative_error

PROBE = df.Probe.from_pitch(8, 0.2e-3)
TRANSMITS = {
    "plane": df.Transmits(0.0, [-0.2, 0.1], np.inf, 1.6e-3, 1e-6),
    "focused": df.Transmits(PROBE.element_x_m[::2], 0.05, 2e-3, 1e-3, 1e-6),
    "unfocused": df.Transmits([0, -0.3e-3, 0.1e-3], [-0.2, 0, 0], [np.inf, -2e-3, 0], 1e-3, 1e-6),
}
RECIPE = df.Recipe(grid={"lines_per_transmit": 2})


@pytest.fixture
def cpu_branch_only(monkeypatch):
    """JAX traces and differentiates the branch of every platform, but compiles only one."""
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, cpu, default: cpu(*args))


def create_acquisition(kind, modulation_hz=0.0):
    transmits = TRANSMITS[kind]
    elements = np.tile(np.arange(8), (len(transmits), 1))
    return df.Acquisition(PROBE, transmits, elements, 80, 25e6, 5e6, modulation_hz)


def create_frame(acquisition, seed=0):
    components = np.random.default_rng(seed).normal(size=(*acquisition.shape, 2))
    return components @ [1, 1j] if acquisition.is_iq else components[..., 0]


def form_image(acquisition, method, frame, speed_m_s, positions_m, delays_s):
    return df.form_image(
        frame,
        acquisition,
        method=method,
        recipe=RECIPE,
        sound_speed_m_s=speed_m_s,
        element_positions_m=positions_m,
        element_delays_s=delays_s,
    )


@pytest.mark.usefixtures("cpu_branch_only")
@pytest.mark.parametrize(("kind", "modulation_hz"), [("focused", 0.0), ("unfocused", 5e6)])
@pytest.mark.slow
def test_derivatives_match_finite_differences(kind, modulation_hz):
    acquisition, rng = create_acquisition(kind, modulation_hz), np.random.default_rng(1)
    frame = create_frame(acquisition)
    arguments = [frame, np.float64(1510), PROBE.element_positions_m, np.zeros(8)]
    directions = [
        create_frame(acquisition, seed=2),
        np.float64(10),
        1e-5 * rng.normal(size=(8, 2)),
        1e-8 * rng.normal(size=8),
    ]

    def project_image(*arguments):
        image = form_image(acquisition, "das", *arguments)
        return jnp.sum((image * np.exp(1j * np.arange(image.size)).reshape(image.shape)).real)

    with jax.enable_x64():
        evaluate = jax.jit(jax.value_and_grad(project_image, argnums=(0, 1, 2, 3)))
        value, gradients = evaluate(*arguments)
        assert value.dtype == np.float64
        for index, (gradient, direction) in enumerate(zip(gradients, directions, strict=True)):
            high, low = (
                evaluate(
                    *arguments[:index], arguments[index] + step * direction, *arguments[index + 1 :]
                )[0]
                for step in (1e-6, -1e-6)
            )
            expected = float(high - low) / 2e-6
            assert float(np.sum(gradient * direction).real) == pytest.approx(expected, rel=1e-3)


@pytest.mark.usefixtures("cpu_branch_only")
@pytest.mark.slow
def test_float32_gradients_are_finite_on_masked_channels_and_black_pixels():
    """A model's image includes DAS, which gives its reference level."""
    acquisition, method = create_acquisition("plane"), df.load_model("builtin")
    pulse = np.exp(-(((np.arange(80) - 20) / 3) ** 2)) * create_frame(acquisition)
    frames = [0 * pulse, pulse * (np.arange(8) != 3)[:, None], 1e-20 * pulse, 1e4 * pulse]

    @jax.jit
    @jax.grad
    def compute_gradients(arguments):
        image = form_image(acquisition, method, *arguments, PROBE.element_positions_m, None)
        return jnp.abs(image).sum() + df.to_bmode(image, 1.0).sum()

    gradients = [compute_gradients((frame, 1540.0)) for frame in frames]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert gradients[1][0].any()


@pytest.mark.slow
def test_vmap_of_jvp_matches_finite_differences():
    acquisition = create_acquisition("plane")
    frames, speeds_m_s = (
        np.stack([create_frame(acquisition, s) for s in (0, 1)]),
        np.array([1490.0, 1570.0]),
    )

    def differentiate(frame, speed_m_s):
        def compute_image(speed_m_s):
            return form_image(acquisition, "das", frame, speed_m_s, None, None)

        return jax.jvp(compute_image, (speed_m_s,), (1.0,))

    with jax.enable_x64():
        evaluate = jax.jit(jax.vmap(differentiate))
        (images, slopes), (shifted, _) = (
            evaluate(frames, speeds_m_s),
            evaluate(frames, speeds_m_s + 1e-6),
        )
        assert relative_error(slopes, np.asarray(shifted - images) / 1e-6) < 1e-3
        np.testing.assert_allclose(
            evaluate(frames[::-1], speeds_m_s[::-1])[0][::-1], images, atol=1e-12
        )


def test_sound_speed_argument_matches_an_adjusted_recording():
    acquisition = create_acquisition("plane")
    frame, grid = create_frame(acquisition), df.Grid.from_axes([-2e-4, 3e-4], [1.5e-3, 2e-3])
    adjusted = df.adjust(create_recording(acquisition, [frame]), sound_speed_m_s=1450)
    expected = reference.delay_and_sum(adjusted[0], adjusted.acquisition, grid)
    actual = df.form_image(frame, acquisition, grid=grid, sound_speed_m_s=1450)
    assert relative_error(actual, expected) < 1e-4


def test_element_positions_and_delays_undo_a_displaced_and_delayed_array():
    rng, point_m = np.random.default_rng(0), np.array([0.1e-3, 2e-3])
    positions_m = PROBE.element_positions_m + rng.normal(0, 1e-4, (8, 2))
    delays_s, acquisition = rng.normal(0, 1e-7, 8), create_acquisition("plane")
    transmit_m = point_m @ [np.sin([-0.2, 0.1]), np.cos([-0.2, 0.1])]
    arrival_s = (
        transmit_m[:, None] + np.linalg.norm(positions_m - point_m, axis=1)
    ) / 1540 + delays_s
    lag = 5e6 * (1e-6 + np.arange(80) / 25e6 - arrival_s[..., None])
    frame, grid = (
        np.exp(-(lag**2) / 2) * np.cos(2 * np.pi * lag),
        df.Grid.from_axes(*point_m[:, None]),
    )
    corrections = {"element_positions_m": positions_m, "element_delays_s": delays_s}
    corrected = df.form_image(frame, acquisition, grid=grid, **corrections)
    assert abs(corrected[0, 0]) == pytest.approx(1, abs=0.05)
    assert abs(reference.delay_and_sum(frame, acquisition, grid)[0, 0]) < 0.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": np.zeros((2, 8, 79))}, r"with shape \(2, 8, 80\)"),
        ({"frame": [1, 2]}, "this list"),
        ({"acquisition": None}, "acquisition has type NoneType"),
        ({"method": "capon"}, "'capon'; expected das, rdas, dmas, mv, cf, slsc, "),
        ({"method": lambda channels: channels.values}, r"expected \(depth, line\)"),
        ({"apodization": "hamming"}, "expected rectangular, hann, tukey"),
        ({"grid": (1, 2)}, "grid has type tuple"),
        ({"sound_speed_m_s": 1.54}, "units must be SI"),
        ({"sound_speed_m_s": "auto"}, "sound_speed_m_s must be float"),
        ({"sound_speed_m_s": 15_000}, "critical angle"),
        ({"element_positions_m": np.zeros((8, 3))}, r"expected \(8, 2\)"),
        ({"element_delays_s": np.ones(8)}, "units must be SI"),
    ],
)
def test_bad_argument_raises_input_error(arguments, message):
    acquisition = create_acquisition("plane")
    with pytest.raises(df.InputError, match=message):
        df.form_image(
            **{"frame": create_frame(acquisition), "acquisition": acquisition, **arguments}
        )
