"""Reader for a bare array in a NumPy, MATLAB or HDF5 file, described by a YAML sidecar."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from deepformer_jax._utils import yaml_settings
from deepformer_jax._utils.errors import InputError, add_error_context, require_between
from deepformer_jax.acquisition import (
    UNUSED,
    Acquisition,
    Probe,
    Recording,
    Transmits,
)
from deepformer_jax.acquisition.firing import compute_element_paths_m
from deepformer_jax.formats import common, containers
from deepformer_jax.formats.bare import sidecar
from deepformer_jax.formats.bare.samples import Layout
from deepformer_jax.formats.bare.sidecar import ProbeSection, Sidecar, TransmitsSection, resolve_key
from deepformer_jax.formats.containers.numpy_files import NPY_ARRAY_NAME
from deepformer_jax.formats.containers.tree import Array, Group
from deepformer_jax.formats.draft.parameters import PRF
from deepformer_jax.formats.iq.conversion import IqKeys, convert_complex_recording

MAX_LENGTH_M = 1.0
"""A larger focus, aperture or origin is assumed to be in millimetres by mistake."""
PRF_NAMES = ("PRF", "prf", "prf_hz")
PARAMETER_GROUP_PATTERN = re.compile("p|param(eter)?s?|settings|config|meta(data)?", re.IGNORECASE)


def read(path: Path, sidecar_file: Path) -> Recording:
    with add_error_context(sidecar_file.name):
        metadata = sidecar.load_sidecar(sidecar_file)
    open_tree = functools.partial(containers.open_tree, path)
    recording = _create_recording(str(path), metadata, open_tree, sidecar_file.name)
    return dataclasses.replace(recording, files=(sidecar_file, path))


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
    recording = _create_recording(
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
) -> Recording:
    with open_tree(2 if metadata.imaginary_array else 1) as file, add_error_context(keys_location):
        layout = Layout(metadata, file)
        traces = layout.read_frame(file, 0, layout.shape[0] // 2)[0]
        acquisition = _create_acquisition(metadata, file, layout, np.iscomplexobj(traces))
        prf_hz = _read_prf_hz(metadata, file, layout)
    if _is_beamformed_image(traces, acquisition):
        raise InputError(f"{common.IMAGE_MESSAGE}: its values have one sign and no carrier")

    def read_frame(index: int, transmit: int | None = None) -> np.ndarray:
        with open_tree(layout.arrays_per_frame) as file:
            frame = layout.read_frame(file, index, transmit)
        if frame.dtype != traces.dtype:
            raise InputError(f"frame {index} has dtype {frame.dtype}; expected {traces.dtype}")
        return frame

    inferred = ("sound speed",) * (metadata.sound_speed_m_s is None)
    if metadata.transmits.kind == "focused" and metadata.transmits.aperture_m is None:
        inferred += ("transmit aperture",)
    recording = Recording(
        name,
        acquisition,
        layout.n_frames,
        read_frame,
        traces.dtype,
        inferred=inferred,
        prf_hz=prf_hz,
    )
    if not np.iscomplexobj(traces):
        return recording
    is_explicit = metadata.modulation_frequency_hz is not None
    return convert_complex_recording(
        recording,
        IqKeys(acquisition.modulation_frequency_hz if is_explicit else None, metadata.q_sign),
        keys_location=keys_location,
        read_transmit=lambda frame, transmit: read_frame(frame, transmit)[0],
    )


def _read_prf_hz(metadata: Sidecar, file: Group, layout: Layout) -> float | None:
    """Return `prf_hz`, or else a stored `PRF` if one transmit a frame leaves it one meaning."""
    if metadata.prf_hz is not None:
        return resolve_key(metadata.prf_hz, "prf_hz", 1, file).item()
    if layout.shape[0] > 1 or layout.n_frames < 2:
        return None
    # Loading any other member of a MATLAB file could decompress a large array.
    groups = ["", *filter(PARAMETER_GROUP_PATTERN.fullmatch, file.members)]
    for name in (f"{group}/{field}" for group in groups for field in PRF_NAMES):
        with contextlib.suppress(InputError):
            if PRF.low <= (prf_hz := file.read_number(name, 0.0)) <= PRF.high:
                return prf_hz
    return None


def _create_acquisition(
    metadata: Sidecar, file: Group, layout: Layout, is_complex: bool
) -> Acquisition:
    def resolve_number(key: str, default: float = np.nan) -> float:
        value = getattr(metadata, key)
        return default if value is None else resolve_key(value, key, 1, file).item()

    center_hz = resolve_number("center_frequency_hz")
    modulation_hz = resolve_number("modulation_frequency_hz", center_hz if is_complex else 0.0)
    if modulation_hz and not is_complex:
        raise InputError("modulation_frequency_hz must be zero for real samples")
    if metadata.q_sign == -1 and not is_complex:
        raise InputError(
            "q_sign is -1, but the samples are real; give an iq axis or imaginary_array"
        )
    sound_speed_m_s = resolve_number("sound_speed_m_s", common.SOUND_SPEED_M_S)
    probe, center_m = _create_probe(metadata.probe, file)
    section, shape = metadata.transmits, layout.shape
    if pairs := layout.pairs:
        origin_x_m = probe.element_x_m[pairs.transmit_element] + center_m
        section = section.model_copy(update={"origin_x_m": tuple(origin_x_m)})
    return Acquisition(
        probe=probe,
        channel_element=pairs.channel_element
        if pairs
        else _map_channels(section, file, probe, shape),
        transmits=_create_transmits(section, file, probe, center_m, shape[0], sound_speed_m_s),
        n_samples=shape[2],
        sampling_frequency_hz=resolve_number("sampling_frequency_hz"),
        center_frequency_hz=center_hz,
        modulation_frequency_hz=modulation_hz,
        sound_speed_m_s=sound_speed_m_s,
    )


def _create_probe(section: ProbeSection, file: Group) -> tuple[Probe, float]:
    count = section.elements or 0
    radius_m = np.inf
    if section.radius_m is not None:
        radius_m = resolve_key(section.radius_m, "probe.radius_m", 1, file).item()
        require_between("probe's radius", radius_m, 1e-3, MAX_LENGTH_M, "m")
    if section.pitch_m is None:
        x_m = resolve_key(section.element_x_m, "probe.element_x_m", count, file)
    else:
        pitch_m = resolve_key(section.pitch_m, "probe.pitch_m", 1, file).item()
        x_m = np.sign(pitch_m) * Probe.from_pitch(count, abs(pitch_m), radius_m).element_x_m
    linear_probe, center_m = common.create_centered_probe(np.pad(x_m[:, None], ((0, 0), (0, 2))))
    return Probe(linear_probe.element_x_m, radius_m), center_m


def _map_channels(
    section: TransmitsSection, file: Group, probe: Probe, shape: tuple[int, int, int]
) -> np.ndarray:
    (n_transmits, n_channels, _), n_elements = shape, len(probe.element_x_m)
    if n_channels > n_elements or (n_channels < n_elements and section.first_element is None):
        raise InputError(
            f"the array has {n_channels} channels, but the probe has {n_elements} elements; "
            "check axes, or give transmits.first_element for a receive subaperture"
        )
    first_element = resolve_key(
        section.first_element or (0,), "transmits.first_element", n_transmits, file
    )
    if not np.allclose(first_element, np.rint(first_element), rtol=0):
        raise InputError("transmits.first_element must be integers")
    elements = np.rint(first_element)[:, None] + np.arange(n_channels)
    valid_mask = (elements >= 0) & (elements < n_elements)
    if not valid_mask.any(axis=1).all():
        raise InputError(f"transmits.first_element lies outside the {n_elements} elements")
    return np.where(valid_mask, elements, UNUSED).astype(int)


def _create_transmits(
    section: TransmitsSection,
    file: Group,
    probe: Probe,
    center_m: float,
    count: int,
    sound_speed_m_s: float,
) -> Transmits:
    def resolve_numbers(key: str, default: Any = 0.0) -> np.ndarray:
        if (value := getattr(section, key)) is None:
            return np.full(count, default)
        values = resolve_key(value, f"transmits.{key}", count, file)
        if key.endswith("_m") and not np.abs(values).max() <= MAX_LENGTH_M:
            largest_m = np.abs(values).max()
            raise InputError(f"transmits.{key} is up to {largest_m:g} m; were millimetres meant?")
        return values

    kind, x_m = section.kind, probe.element_x_m
    is_element_sweep = kind == "single-element" and count == len(x_m)
    steering_keys = (section.origin_x_m, section.angle_rad, section.angle_deg)
    if count > 1 and not is_element_sweep and steering_keys == (None, None, None):
        raise InputError(f"give the angle or the origin_x_m of each of the {count} transmits")
    origin_x_m = (
        resolve_numbers("origin_x_m", (x_m if is_element_sweep else 0.0) + center_m) - center_m
    )
    if np.abs(origin_x_m).max() > np.ptp(x_m):
        raise InputError("transmits.origin_x_m is far outside the probe; were millimetres meant?")
    angle_rad = resolve_numbers("angle_rad") + np.radians(resolve_numbers("angle_deg"))
    # On a convex probe, a missing angle or origin follows from the surface normal.
    if probe.is_convex and kind in ("focused", "single-element"):
        if steering_keys[1:] == (None, None):
            angle_rad = probe.compute_normal_rad(origin_x_m)
        elif section.origin_x_m is None:
            origin_x_m = probe.radius_m * np.sin(angle_rad)
    focus_m = resolve_numbers("focus_m", np.inf if kind == "plane-wave" else 0.0)
    if kind == "diverging":
        focus_m = -np.abs(focus_m)
    if (kind == "focused" and focus_m.min() <= 0) or (kind == "diverging" and not focus_m.all()):
        raise InputError(f"transmits.focus_m of {kind} transmits must be positive")

    assumed_m = common.estimate_aperture_m(probe, focus_m)
    default_m = {"focused": assumed_m, "single-element": probe.pitch_m}.get(kind, probe.width_m)
    aperture_m = resolve_numbers("aperture_m", default_m)
    if not aperture_m.min() > 0:
        raise InputError("transmits.aperture_m must be positive")
    waves, first_sample_s = (origin_x_m, angle_rad, focus_m), resolve_numbers("first_sample_s")
    if section.time_zero == "first-firing":
        half_width_m = np.inf if section.aperture_m is None else aperture_m[:, None] / 2
        transmit_mask = (
            np.abs(probe.compute_arc_m(x_m) - probe.compute_arc_m(origin_x_m)[:, None])
            <= half_width_m
        )
        paths_m = compute_element_paths_m(probe, waves)
        first_sample_s += (
            np.min(paths_m, axis=1, where=transmit_mask, initial=np.inf) / sound_speed_m_s
        )
    return Transmits(*waves, aperture_m, first_sample_s)


def _is_beamformed_image(traces: np.ndarray, acquisition: Acquisition) -> bool:
    """Return whether `traces` have one sign and, unlike RF from an unsigned ADC, no carrier."""
    if np.iscomplexobj(traces) or not (traces.min() >= 0 or traces.max() <= 0):
        return False
    power = common.compute_power_spectrum(traces)
    cycles_per_sample = acquisition.center_frequency_hz / acquisition.sampling_frequency_hz
    alias, frequencies = (
        abs(cycles_per_sample - round(cycles_per_sample)),
        np.fft.rfftfreq(traces.shape[-1]),
    )
    carrier_power = power[np.abs(frequencies - alias) <= alias / 4].sum()
    return bool(carrier_power < power[frequencies <= alias / 2].sum())
