"""The `Acquisition` that a sidecar describes."""

from typing import Any

import numpy as np

from deepformer_jax._utils.errors import InputError, require_between
from deepformer_jax.acquisition import UNUSED, Acquisition, Probe, Transmits
from deepformer_jax.acquisition.firing import compute_element_paths_m
from deepformer_jax.acquisition.transmits import PerElement, PerTransmit
from deepformer_jax.formats import common
from deepformer_jax.formats.bare.samples import Layout
from deepformer_jax.formats.bare.sidecar import (
    ProbeSection,
    Sidecar,
    TransmitsSection,
    resolve_key,
    resolve_matrix,
)
from deepformer_jax.formats.containers.tree import Group
from deepformer_jax.formats.sequences.firing import compute_apertures_m

MAX_LENGTH_M = 1.0
"""A larger focus, aperture or origin is assumed to be in millimetres by mistake."""


def create_acquisition(
    metadata: Sidecar, file: Group, layout: Layout, is_complex: bool
) -> Acquisition:
    def resolve_number(key: str, default: float = np.nan) -> float:
        value = getattr(metadata, key)
        return default if value is None else resolve_key(value, key, 1, file).item()

    center_hz = resolve_number("center_frequency_hz")
    modulation_hz = resolve_number("modulation_frequency_hz", center_hz if is_complex else 0.0)
    if modulation_hz and not is_complex:
        raise InputError(
            f"modulation_frequency_hz is {modulation_hz:g}, but must be zero for real samples"
        )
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
    count, radius_m = section.elements, np.inf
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
    if not (fraction := np.abs(first_element - np.rint(first_element)).max()) <= 1e-8:
        raise InputError(
            f"transmits.first_element has the fraction {fraction:g}; expected integers"
        )
    elements = np.rint(first_element)[:, None] + np.arange(n_channels)
    valid_mask = (elements >= 0) & (elements < n_elements)
    if invalid := first_element[~valid_mask.any(axis=1)].tolist():
        raise InputError(
            f"transmits.first_element is {invalid[0]:g}, outside the {n_elements} elements"
        )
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
        if key.endswith("_m") and not (largest_m := np.abs(values).max()) <= MAX_LENGTH_M:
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
    if (offset_m := np.abs(origin_x_m).max()) > np.ptp(x_m):
        raise InputError(
            f"transmits.origin_x_m is {offset_m:g} m off centre; were millimetres meant?"
        )
    angle_rad = resolve_numbers("angle_rad") + np.radians(resolve_numbers("angle_deg"))
    # On a convex probe, a missing angle or origin follows from the surface normal.
    if probe.is_convex and kind in ("focused", "single-element"):
        if steering_keys[1:] == (None, None):
            angle_rad = probe.compute_normal_rad(origin_x_m)
        elif section.origin_x_m is None:
            origin_x_m = probe.radius_m * np.sin(angle_rad)
    focus_m = resolve_numbers("focus_m", np.inf if kind == "plane-wave" else 0.0)
    if kind == "diverging":
        focus_m = np.abs(focus_m)
    if section.focus_m is not None and focus_m.min() <= 0:
        raise InputError(f"transmits.focus_m is {focus_m.min():g}; expected a positive distance")
    focus_m *= -1 if kind == "diverging" else 1

    assumed_m = common.estimate_aperture_m(probe, focus_m)
    default_m = {"focused": assumed_m, "single-element": probe.pitch_m}.get(kind, probe.width_m)
    if section.weights is not None:
        default_m = probe.width_m
    aperture_m = resolve_numbers("aperture_m", default_m)
    if not aperture_m.min() > 0:
        raise InputError(f"transmits.aperture_m is {aperture_m.min():g}; expected a positive width")
    waves, first_sample_s = (origin_x_m, angle_rad, focus_m), resolve_numbers("first_sample_s")
    weights = _compute_weights(section, file, probe, origin_x_m, aperture_m)
    if section.time_zero == "first-firing":
        paths_m = compute_element_paths_m(probe, waves)
        first_sample_s += (
            np.min(paths_m, axis=1, where=weights != 0, initial=np.inf) / sound_speed_m_s
        )
    if section.taper is None and section.weights is None:
        return Transmits(*waves, aperture_m, first_sample_s)
    if silent_indices := np.flatnonzero(~weights.any(axis=1)).tolist():
        raise InputError(f"the weights of transmit {silent_indices[0]} are zero for every element")
    aperture_m = compute_apertures_m(probe, weights != 0)
    return Transmits(*waves, aperture_m, first_sample_s, element_weights=weights)


def _compute_weights(
    section: TransmitsSection,
    file: Group,
    probe: Probe,
    origin_x_m: PerTransmit,
    aperture_m: PerTransmit,
) -> PerElement:
    """Return the product of the aperture's mask, its taper and the stated weights."""
    distance_m = np.abs(
        probe.compute_arc_m(probe.element_x_m) - probe.compute_arc_m(origin_x_m)[:, None]
    )
    weights = np.ones_like(distance_m)
    if section.aperture_m is not None or section.taper is not None:
        weights *= distance_m <= aperture_m[:, None] / 2
    if section.taper:
        # A Tukey window that reaches zero at the first element outside the aperture.
        margin = 1 - 2 * distance_m / (aperture_m[:, None] + probe.pitch_m)
        weights *= np.sin(np.pi / 2 * np.minimum(margin / section.taper, 1)) ** 2
    if section.weights is not None:
        weights *= resolve_matrix(section.weights, "transmits.weights", weights.shape, file)
    return weights
