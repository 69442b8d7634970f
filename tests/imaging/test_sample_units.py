"""Images must be proportional to the samples, in units whose squares are beyond float32."""

import numpy as np
import pytest

import deepformer_jax as df
from tests.support import STEERED_WAVES, create_noise_frame, create_recording, relative_error

FRAME = create_noise_frame(STEERED_WAVES)
FRAME[:, 9] *= 30  # a noisy channel, which fault detection must find in any units


@pytest.mark.parametrize(
    "name", ["das", "rdas", "dmas", "mv", "cf", "slsc", "builtin", "declutter"]
)
def test_image_is_proportional_to_the_samples(name, log):
    options = (
        {"model": df.load_model(name)} if name in {"builtin", "declutter"} else {"method": name}
    )

    def reconstruct_scaled(scale):
        log.clear()
        recording = create_recording(STEERED_WAVES, [np.float32(scale) * FRAME])
        images = df.reconstruct(recording, lines_per_transmit=1, **options)
        assert "elements [9] (noisy)" in log.text
        image = images.envelope if images.iq is None else images.iq
        return image.astype(complex) / (1 if name == "slsc" else scale), images.bmode

    expected = reconstruct_scaled(1)
    for scale in (1e-30, 1e-20, 1e20, 1e30):
        assert max(map(relative_error, reconstruct_scaled(scale), expected)) < 1e-3
