"""Reader for a bare array in a NumPy, MATLAB or HDF5 file, described by a YAML sidecar."""

import contextlib
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.acquisition import Acquisition, Recording
from deepformer_jax.formats import common, containers
from deepformer_jax.formats.bare import sidecar
from deepformer_jax.formats.bare.geometry import create_acquisition
from deepformer_jax.formats.bare.samples import Layout
from deepformer_jax.formats.bare.sidecar import Sidecar, resolve_key
from deepformer_jax.formats.containers.directory import find_file
from deepformer_jax.formats.containers.numpy_files import NPY_ARRAY_NAME
from deepformer_jax.formats.containers.tree import Array, Group
from deepformer_jax.formats.iq.conversion import IqKeys, convert_complex_recording
from deepformer_jax.formats.sequences import coded_transmits

STORED_PRF_RANGE_HZ = (100, 1e6)
"""A smaller number may be in kHz."""
PRF_NAMES = ("PRF", "prf", "prf_hz")
PARAMETER_GROUP_PATTERN = re.compile("p|param(eter)?s?|settings|config|meta(data)?", re.IGNORECASE)

logger = logging.getLogger(__name__)


def read(path: Path, sidecar_file: Path) -> Recording:
    """Read the arrays of a file, or of the files in a directory."""
    with add_error_context(sidecar_file.name):
        metadata = sidecar.load_sidecar(sidecar_file)
    open_tree = functools.partial(containers.open_tree, path)
    recording, layout = _create_recording(str(path), metadata, open_tree, sidecar_file.name)
    names = [*layout.iterate_array_names(), *sidecar.iterate_array_names(metadata)]
    files = dict.fromkeys(find_file(path, name) for name in names)
    return dataclasses.replace(recording, files=(sidecar_file, *files))


def wrap_array(name: str, samples: Any, keys: dict[str, Any]) -> Recording:
    """Return the recording of in-memory `samples` that the sidecar `keys` describe."""
    try:
        values = np.asarray(samples)
    except ValueError as error:
        raise InputError("the rows of samples differ in length") from error
    if values.dtype.kind not in "iufc" or not values.size:
        raise InputError(
            f"samples has shape {values.shape} and type {values.dtype}; "
            "expected real or complex numbers"
        )
    tree = Group([NPY_ARRAY_NAME], lambda _: Array(values.shape, values.__getitem__))
    metadata = yaml_settings.validate(Sidecar, _convert_to_builtins(keys))
    recording, _ = _create_recording(
        name, metadata, lambda _: contextlib.nullcontext(tree), "the arguments of from_array"
    )
    common.check_recording(recording)
    return recording


def _convert_to_builtins(value: Any) -> Any:
    """Replace arrays and tuples with the lists and numbers that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _convert_to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_convert_to_builtins(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _create_recording(
    name: str,
    metadata: Sidecar,
    open_tree: Callable[[int], contextlib.AbstractContextManager[Group]],
    keys_location: str,
) -> tuple[Recording, Layout]:
    with open_tree(2 if metadata.imaginary_array else 1) as file, add_error_context(keys_location):
        layout = Layout(metadata, file)
        traces = layout.read_frame(file, 0, layout.shape[0] // 2)[0]
        acquisition = create_acquisition(metadata, file, layout, np.iscomplexobj(traces))
        prf_hz = _read_prf_hz(metadata, file, layout)
    if _is_beamformed_image(traces, acquisition):
        raise InputError(
            f"{common.IMAGE_MESSAGE}: the values run from {traces.min():g} to {traces.max():g}, "
            "with no carrier"
        )

    def read_frame(index: int, transmit: int | None = None) -> np.ndarray:
        with open_tree(layout.arrays_per_frame) as file:
            frame = layout.read_frame(file, index, transmit)
        if frame.dtype != traces.dtype:
            raise InputError(f"frame {index} has dtype {frame.dtype}; expected {traces.dtype}")
        return frame

    inferred = ("sound speed",) * (metadata.sound_speed_m_s is None)
    inferred += ("transmit aperture",) * metadata.transmits.is_aperture_assumed
    recording = Recording(
        name,
        acquisition,
        layout.n_frames,
        read_frame,
        traces.dtype,
        inferred=inferred,
        prf_hz=prf_hz,
    )
    if np.iscomplexobj(traces):
        is_explicit = metadata.modulation_frequency_hz is not None
        recording = convert_complex_recording(
            recording,
            IqKeys(acquisition.modulation_frequency_hz if is_explicit else None, metadata.q_sign),
            keys_location=keys_location,
            read_transmit=lambda frame, transmit: read_frame(frame, transmit)[0],
        )
    return _decode_weights(recording), layout


def _decode_weights(recording: Recording) -> Recording:
    """Decode transmits whose weights are a code, such as the rows of a Hadamard matrix."""
    if (weights := recording.acquisition.transmits.element_weights) is None:
        return recording
    is_coded = coded_transmits.find_coded_transmits(recording.acquisition)
    if is_coded.all():
        return coded_transmits.decode_transmits(recording)
    if indices := np.flatnonzero(is_coded | (weights.sum(axis=1) < 0)).tolist():
        raise InputError(
            f"transmits.weights inverts or encodes transmit {indices[0]}, but is not one code "
            "for all transmits; combine or separate such transmits first"
        )
    return recording


def _read_prf_hz(metadata: Sidecar, file: Group, layout: Layout) -> float | None:
    """Return `prf_hz`, or else a stored `PRF` if one transmit a frame leaves it one meaning."""
    if layout.frame_gap:
        logger.warning("{frame} skips from %s to %s, so the frames have no rate", *layout.frame_gap)
        return None
    if metadata.prf_hz is not None:
        return resolve_key(metadata.prf_hz, "prf_hz", 1, file).item()
    if layout.shape[0] > 1 or layout.n_frames < 2:
        return None
    # Loading any other member of a MATLAB file could decompress a large array.
    groups = ["", *filter(PARAMETER_GROUP_PATTERN.fullmatch, file.members)]
    low_hz, high_hz = STORED_PRF_RANGE_HZ
    for name in (f"{group}/{field}" for group in groups for field in PRF_NAMES):
        with contextlib.suppress(InputError):
            if low_hz <= (prf_hz := file.read_number(name, 0.0)) <= high_hz:
                return prf_hz
    return None


def _is_beamformed_image(traces: np.ndarray, acquisition: Acquisition) -> bool:
    """Return whether `traces` have one sign and, unlike RF from an unsigned ADC, no carrier."""
    if np.iscomplexobj(traces) or not (traces.min() >= 0 or traces.max() <= 0):
        return False
    power = common.compute_power_spectrum(traces)
    cycles_per_sample = acquisition.center_frequency_hz / acquisition.sampling_frequency_hz
    alias = abs(cycles_per_sample - round(cycles_per_sample))
    frequencies = np.fft.rfftfreq(traces.shape[-1])
    carrier_power = power[np.abs(frequencies - alias) <= alias / 4].sum()
    return bool(carrier_power < power[frequencies <= alias / 2].sum())
