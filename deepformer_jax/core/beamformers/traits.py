"""What the pipeline needs to know about a beamformer's images: declared, or else measured."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, PositiveFloat

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.settings import Settings
from deepformer_jax.core.recipe import F_NUMBER, Recipe

TEST_GAIN, TEST_PHASE_RAD = 4.0, 1.0
PHASE_TOLERANCE_RAD = 0.02
"""It bounds the error of a Doppler velocity at 2%."""


class Traits(Settings):
    """The arguments of `declare_traits`."""

    output: Literal["amplitude", "coherence"] | None = None
    keeps_phase: bool | None = None
    line_step: PositiveFloat | Callable[[Recipe], float] = 1.0
    f_number: float = Field(F_NUMBER, gt=0)

    def compute_line_step(self, recipe: Recipe) -> float:
        return self.line_step(recipe) if callable(self.line_step) else self.line_step


def declare_traits(
    *,
    output: Literal["amplitude", "coherence"] | None = None,
    keeps_phase: bool | None = None,
    line_step: float | Callable[[Recipe], float] = 1.0,
    f_number: float = F_NUMBER,
) -> Callable[[Any], Any]:
    """Return a decorator that gives a beamformer its traits.

    Args:
        output: An `amplitude` is shown in decibels, and a `coherence` on a linear scale from 0
            to 1. Default: measured, by scaling test channels.
        keeps_phase: Whether the image's phase is the echo's, as `iq` and Doppler need. Default:
            measured, by rotating test channels.
        line_step: The widest line spacing, in beam widths, or a function from the recipe to it. A
            point half-way between two lines should lose about 4 dB.
        f_number: For a recipe that states none.
    """
    traits = Traits(output=output, keeps_phase=keeps_phase, line_step=line_step, f_number=f_number)

    def decorate(beamformer: Any) -> Any:
        require_type("beamformer", beamformer, Callable)

        @functools.wraps(beamformer)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            return beamformer(*arguments, **keywords)

        wrapper.traits = traits  # type: ignore[attr-defined]
        return wrapper

    return decorate


def measure_traits(
    declared: Traits, beamform: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]
) -> Traits:
    """Complete `declared` from the response of `beamform` to channel values of that `shape`."""
    # Each pixel has an echo, and noise from 20 dB below it to its level.
    rng = np.random.default_rng(0)
    echo, noise = (rng.normal(size=(*size, 2)) @ [1, 1j] for size in ((1, *shape[1:]), shape))
    values = echo + noise * rng.uniform(0.1, 1, echo.shape)
    factors = np.array([1, TEST_GAIN, np.exp(1j * TEST_PHASE_RAD)]).reshape(-1, 1, 1, 1)
    image, scaled, rotated = np.asarray(jax.lax.map(beamform, jnp.asarray(factors * values)))
    is_coherence = (
        np.isrealobj(image)
        and 0 < np.abs(image).max() < 1.01
        and np.allclose(scaled, image, atol=1e-2)
    )
    correlation = np.vdot(image, rotated) * np.exp(-1j * TEST_PHASE_RAD)
    measured = {
        "output": "coherence" if is_coherence else "amplitude",
        "keeps_phase": bool(abs(np.angle(correlation)) < PHASE_TOLERANCE_RAD or not image.any()),
    }
    return Traits(**measured | declared.model_dump(exclude_none=True))
