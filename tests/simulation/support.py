"""A beamformer that is independent of the package's, and needs no compilation."""

import numpy as np
import scipy.signal

UPSAMPLING = 16


def beamform_transmit(frame, acquisition, transmit, x_m, z_m):
    """Delay and sum one transmit. A focused wave counts as plane, so stay near its axis."""
    probe, transmits = acquisition.probe, acquisition.transmits
    # Positions are z + ix, so that a direction is exp(i · angle).
    pixels = z_m[:, None] + 1j * x_m
    origins = probe.compute_z_m(transmits.origin_x_m) + 1j * transmits.origin_x_m
    elements = probe.element_positions_m[acquisition.channel_element[transmit]] @ [1j, 1]
    offsets = (pixels - origins[transmit]) * np.exp(-1j * transmits.angle_rad[transmit])
    focus_m = transmits.focus_m[transmit]
    path_m = offsets.real if focus_m > 0 else np.abs(offsets - focus_m) + focus_m
    sample_count = UPSAMPLING * acquisition.n_samples
    traces = scipy.signal.resample(scipy.signal.hilbert(frame[transmit]), sample_count, axis=1)
    times_s = np.arange(sample_count) / (UPSAMPLING * acquisition.sampling_frequency_hz)
    times_s += transmits.first_sample_s[transmit]
    return sum(
        np.interp((path_m + np.abs(pixels - element)) / acquisition.sound_speed_m_s, times_s, trace)
        for element, trace in zip(elements, traces, strict=True)
    )
