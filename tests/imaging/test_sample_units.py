"""Images must be proportional to the samples, in units whose squares are beyond float32."""

import dataclasses

import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.models.architecture import Architecture
from tests.support import PLANE_WAVE, create_noise_frame, create_recording, relative_error

pytestmark = pytest.mark.slow

FRAME = create_noise_frame(PLANE_WAVE)
FRAME[:, 9] *= 30  # a noisy channel, which fault detection must find in any units


@pytest.mark.parametrize(
    "name", ["das", "rdas", "dmas", "mv", "cf", "slsc", "builtin", "declutter"]
)
def test_image_is_proportional_to_the_samples(name, log):
    def reconstruct_scaled(scale):
        log.clear()
        recording = create_recording(PLANE_WAVE, [np.float32(scale) * FRAME])
        images = df.reconstruct(
            recording, method=name, lines_per_transmit=1, depth_range_m=(9e-3, 11e-3)
        )
        assert "elements [9] (noisy)" in log.text
        image = images.envelope if images.iq is None else images.iq
        return image.astype(complex) / (1 if name == "slsc" else scale), images.bmode

    expected = reconstruct_scaled(1)
    for scale in (1e-30, 1e30):
        assert max(map(relative_error, reconstruct_scaled(scale), expected)) < 1e-3


class PowerArchitecture(Architecture):
    """Like a network, it is non-linear in the samples over the reference level."""

    def form_image(self, spec, variables, frame):
        return abs(frame.data.samples[0] * (1 / frame.reference)) ** 2 * frame.reference

    def find_mismatches(self, spec, plan):
        return []


def test_gradient_of_a_model_is_independent_of_the_units():
    model = dataclasses.replace(df.load_model("builtin"), architecture=PowerArchitecture())
    compute_gradient = jax.jit(
        jax.grad(lambda x: df.form_image(x, PLANE_WAVE, method=model).mean())
    )
    for scale in np.float32([1e-22, 1e22]):
        assert relative_error(compute_gradient(scale * FRAME), compute_gradient(FRAME)) < 1e-3
