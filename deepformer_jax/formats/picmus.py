"""Reader for the single-frame plane-wave files of the PICMUS challenge."""

from pathlib import Path

import h5py
import numpy as np

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition, Recording, Transmits, check_frame_size
from deepformer_jax.formats import common
from deepformer_jax.formats.containers import hdf5
from deepformer_jax.formats.iq.conversion import IqKeys, convert_complex_recording
from deepformer_jax.formats.parts import Part

GROUP = "US/US_DATASET0000"
CENTER_HZ = 5.208e6
"""The default centre frequency: that of the challenge data, which has 4 samples per period."""


def matches_format(file: h5py.File) -> bool:
    return hdf5.has_member(file, GROUP)


def read(path: Path, file: h5py.File, keys: IqKeys) -> list[Part]:
    group = hdf5.get_group(file, GROUP)
    if "angles" not in group and "scan" in group:
        raise InputError(common.IMAGE_MESSAGE)
    if "data" not in group:
        raise InputError("the file describes a PICMUS scan or phantom, and holds no channel data")
    real, imaginary = (hdf5.get_sample_dataset(group, f"data/{name}") for name in ("real", "imag"))
    probe, center_m = common.create_centered_probe(hdf5.read_array(group, "probe_geometry").T)
    angle_rad = hdf5.read_array(group, "angles").ravel()
    # MATLAB drops the axis of a single angle.
    shape = (1, *real.shape) if real.ndim == 2 else real.shape
    if shape[:-1] != (len(angle_rad), len(probe.element_x_m)) or imaginary.shape != real.shape:
        raise InputError(
            f"data/real and data/imag have shapes {real.shape} and {imaginary.shape}, but the "
            f"file describes {len(angle_rad)} angles and {len(probe.element_x_m)} elements"
        )
    check_frame_size(shape)

    is_iq = bool(imaginary[len(imaginary) // 2].any())  # It is zero in RF files.
    stated_hz = hdf5.read_number(group, "modulation_frequency", 0.0)
    sampling_hz = hdf5.read_number(group, "sampling_frequency")
    sound_speed_m_s = hdf5.read_number(group, "sound_speed")
    start_s = hdf5.read_array(group, "initial_time").ravel()
    if len(start_s) not in (1, len(angle_rad)):
        raise InputError(f"initial_time has {len(start_s)} values for {len(angle_rad)} angles")
    dtype = np.dtype(np.complex64 if is_iq else np.float32)

    def read_frame(index: int) -> np.ndarray:
        with h5py.File(path, "r") as file:
            frame = hdf5.get_member(file, f"{GROUP}/data/real")[()].reshape(shape)
            if is_iq:
                frame = frame + 1j * hdf5.get_member(file, f"{GROUP}/data/imag")[()]
        return frame.astype(dtype)

    center_hz = stated_hz or CENTER_HZ
    if not (stated_hz or is_iq or np.isclose(sampling_hz, 4 * CENTER_HZ)):
        center_hz = common.estimate_center_frequency_hz(read_frame, shape, sampling_hz)
    ones = np.ones(shape[0])
    acquisition = Acquisition(
        probe=probe,
        transmits=Transmits(
            origin_x_m=-center_m * ones,
            angle_rad=angle_rad,
            focus_m=np.inf * ones,
            aperture_m=probe.width_m * ones,
            first_sample_s=start_s,
        ),
        channel_element=np.tile(np.arange(shape[1]), (shape[0], 1)),
        n_samples=shape[2],
        sampling_frequency_hz=sampling_hz,
        center_frequency_hz=center_hz,
        modulation_frequency_hz=center_hz if is_iq else 0.0,
        sound_speed_m_s=sound_speed_m_s,
    )
    inferred = ("centre frequency",) * (not stated_hz)
    recording = Recording(str(path), acquisition, 1, read_frame, dtype, (path,), inferred)
    if not is_iq:
        return [Part("", recording)]

    def read_transmit(frame: int, transmit: int) -> np.ndarray:
        index = transmit if real.ndim == 3 else ()
        return real[index] + np.complex64(1j) * imaginary[index]

    recording = convert_complex_recording(
        recording,
        keys,
        is_modulation_stated=bool(stated_hz),
        carrier_start_s=start_s,  # As in UFF, the carrier's phase counts from time zero.
        read_transmit=read_transmit,
    )
    return [Part("", recording)]
