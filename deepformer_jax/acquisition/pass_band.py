"""Choosing the frequencies that are imaged."""

import dataclasses

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition.description import Acquisition


def change_pass_band(acquisition: Acquisition, low_hz: float, high_hz: float) -> Acquisition:
    """Return the same samples, to be imaged from `low_hz` to `high_hz`, at −6 dB."""
    half_rate_hz = acquisition.sampling_frequency_hz / 2
    if acquisition.is_iq:
        start_hz = max(acquisition.modulation_frequency_hz - half_rate_hz, 0)
        stop_hz = acquisition.modulation_frequency_hz + half_rate_hz
    else:  # band-pass sampled RF holds a higher Nyquist zone
        start_hz = acquisition.center_frequency_hz // half_rate_hz * half_rate_hz
        stop_hz = start_hz + half_rate_hz
    if not start_hz <= low_hz < high_hz <= stop_hz:
        raise InputError(
            f"the pass band is {low_hz:g} to {high_hz:g} Hz; expected a range within the sampled "
            f"{start_hz:g} to {stop_hz:g} Hz"
        )
    return dataclasses.replace(
        acquisition, center_frequency_hz=(low_hz + high_hz) / 2, bandwidth_hz=high_hz - low_hz
    )
