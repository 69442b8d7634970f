import dataclasses

import numpy as np
import pytest

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.signal.demodulation import demodulate, describe_baseband, plan_demodulation
from tests import support


def create_acquisition_at_rate(sampling_hz):
    return dataclasses.replace(
        support.create_acquisition([0.0], focus_m=np.inf), sampling_frequency_hz=sampling_hz
    )


@pytest.mark.parametrize("samples_per_period", [4 / 3, 3.0, 4.0, 5.7, 12.0])
def test_pulse_becomes_its_envelope_and_phase(samples_per_period):
    acquisition = create_acquisition_at_rate(samples_per_period * support.CENTER_HZ)

    def baseband(acquisition):
        periods = np.arange(acquisition.n_samples) / acquisition.sampling_frequency_hz * 5e6
        return periods, 3 * np.exp(-(((periods - 20) / 4) ** 2) + 0.7j)

    periods, envelope = baseband(acquisition)
    rf = (envelope * np.exp(2j * np.pi * periods)).real
    iq = demodulate(rf[None, None], plan_demodulation(acquisition))[0, 0]
    assert support.relative_error(iq, baseband(describe_baseband(acquisition))[1]) < 0.01


def test_offset_on_each_channel_changes_nothing():
    rng = np.random.default_rng(0)
    rf = rng.integers(-100, 100, (2, 32, 512)).astype(np.int16)
    rf[..., [0, -1]] = 1  # zeros there would be padding
    offset = rng.integers(-2000, 2000, (2, 32, 1)).astype(np.int16)
    demodulation = plan_demodulation(create_acquisition_at_rate(support.SAMPLING_HZ))
    shifted, plain = demodulate(rf + offset, demodulation), demodulate(rf, demodulation)
    assert support.relative_error(shifted, plain) < 1e-5


def test_sampling_that_folds_the_band_onto_itself_is_refused():
    with pytest.raises(InputError, match="cannot be demodulated"):
        describe_baseband(create_acquisition_at_rate(2 * support.CENTER_HZ))
