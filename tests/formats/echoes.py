"""A check of a reader's samples against its geometry, in NumPy, so that nothing is compiled."""

import numpy as np


def sum_echoes(recording, points_m):
    """Return the mean analytic sample of frame 0 at the echo times of each (x, z) in `points_m`.

    The waves are ideal. Of scan lines, only the one nearest to the points counts.
    """
    acquisition = recording.acquisition
    waves, rate_hz = acquisition.transmits, acquisition.sampling_frequency_hz
    origins_m = waves.origin_x_m + 1j * acquisition.probe.compute_z_m(waves.origin_x_m)
    targets_m = points_m @ [1, 1j]
    # The real component is along each wave's axis, and the imaginary one across it.
    offsets_m = (targets_m - origins_m[:, None]) * np.exp(1j * waves.angle_rad[:, None]) / 1j
    indices = range(len(waves))
    if waves.are_scan_lines:
        indices = [np.abs(offsets_m.imag.mean(axis=1)).argmin()]

    frequencies_hz = np.fft.fftfreq(acquisition.n_samples, 1 / rate_hz)
    frequencies_hz += acquisition.modulation_frequency_hz
    center_hz, gains = acquisition.center_frequency_hz, 1
    if not acquisition.is_iq:  # keep the aliases in the echoes' Nyquist zone
        frequencies_hz += rate_hz * np.rint((center_hz - frequencies_hz) / rate_hz)
        gains = 2 * (frequencies_hz // (rate_hz / 2) == center_hz // (rate_hz / 2))

    frame, sums = recording[0], []
    for index in indices:
        focus_m, path_m = waves.focus_m[index], offsets_m[index].real
        if np.isfinite(focus_m):
            path_m = focus_m + np.sign(path_m - focus_m) * np.abs(offsets_m[index] - focus_m)
        elements = acquisition.channel_element[index]
        elements_m = acquisition.probe.element_positions_m[elements[elements >= 0]] @ [1, 1j]
        path_m = path_m + np.abs(targets_m - elements_m[:, None])
        time_s = path_m / acquisition.sound_speed_m_s - waves.first_sample_s[index]
        spectra = gains * np.fft.fft(frame[index, elements >= 0], norm="forward")
        phasors = np.exp(2j * np.pi * time_s[..., None] * frequencies_hz)
        sums.append(np.mean(phasors @ spectra[..., None], axis=(0, 2)))
    return np.mean(sums, axis=0)
