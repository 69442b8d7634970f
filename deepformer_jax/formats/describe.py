"""The summary of a recording that `deepformer inspect` prints."""

from typing import Any

import numpy as np

from deepformer_jax.acquisition import Recording
from deepformer_jax.formats.parts import Part

MAX_LISTED_VALUES = 16
UNITS = {"_m_s": (1, "m/s"), "_hz": (1e-6, "MHz"), "_m": (1e3, "mm"), "_rad": (180 / np.pi, "deg")}


def describe_recording(recording: Recording) -> dict[str, Any]:
    """Return a JSON-serialisable summary in SI units."""
    acquisition = recording.acquisition
    transmits = acquisition.transmits
    n_transmits, n_channels, n_samples = acquisition.shape
    return {
        "file": recording.name,
        "part": recording.part or None,
        "n_frames": len(recording),
        "n_transmits": n_transmits,
        "n_channels": n_channels,
        "n_samples": n_samples,
        "signal": f"{'IQ' if acquisition.is_iq else 'RF'}, {recording.dtype}",
        "n_elements": len(acquisition.probe.element_x_m),
        "pitch_m": acquisition.probe.pitch_m,
        "probe_radius_m": acquisition.probe.radius_m if acquisition.probe.is_convex else None,
        "lens_thickness_m": acquisition.probe.lens_thickness_m or None,
        "transmit_kind": transmits.kind,
        "focus_m": float(np.median(transmits.focus_m)) if transmits.are_scan_lines else None,
        "steering_angles_rad": _list_distinct(transmits.angle_rad),
        "foci_m": _list_distinct(transmits.focus_m[np.isfinite(transmits.focus_m)]),
        "center_frequency_hz": acquisition.center_frequency_hz,
        "echo_frequency_hz": recording.echo_frequency_hz,
        "bandwidth_hz": acquisition.bandwidth_hz,
        "sampling_frequency_hz": acquisition.sampling_frequency_hz,
        "sound_speed_m_s": acquisition.sound_speed_m_s,
        "prf_hz": recording.prf_hz,
        "frames_per_burst": recording.frames_per_burst,
        "first_depth_m": acquisition.depth_range_m[0],
        "last_depth_m": acquisition.depth_range_m[1],
        "inferred": ", ".join(recording.inferred) or None,
        "corrections": ", ".join(recording.conversions + recording.corrections) or None,
    }


def describe_parts(parts: list[Part]) -> list[dict[str, Any]]:
    """Return each part's index and name, with its summary or its error."""
    return [
        {"index": index, "name": name}
        | (describe_recording(part) if isinstance(part, Recording) else {"error": str(part)})
        for index, (name, part) in enumerate(parts)
    ]


def format_parts(descriptions: list[dict[str, Any]]) -> str:
    """Format the result of `describe_parts`, with a line for each part."""
    summary = "{n_frames} × {n_transmits} {transmit_kind} transmits of {n_channels} channels"
    return "\n".join(
        f"part {part['index']:<15}{part['name']}: "
        + (f"unreadable: {part['error']}" if "error" in part else summary.format_map(part))
        for part in descriptions
    )


def format_description(description: dict[str, Any]) -> str:
    """Format `description` as a table in mm, MHz, m/s and degrees."""
    lines = []
    for key, value in description.items():
        if value is None or key == "focus_m":  # the median of `foci_m`
            continue
        suffix = next((suffix for suffix in UNITS if key.endswith(suffix)), "")
        text = _format_quantities(value, *UNITS[suffix]) if suffix else value
        text = f"{value:.6g} Hz" if key == "prf_hz" else text
        lines.append(f"{key.removesuffix(suffix).removeprefix('n_').replace('_', ' '):20}{text}")
    return "\n".join(lines)


def _list_distinct(values: np.ndarray) -> list[float] | None:
    """Return the sorted values that differ by more than rounding. Adding 0 removes −0."""
    return (np.unique(values.round(7)) + 0).tolist() or None


def _format_quantities(values: float | list[float], factor: float, unit: str) -> str:
    texts = [f"{factor * value:.4g}" for value in np.atleast_1d(values)]
    if len(texts) > MAX_LISTED_VALUES:
        return f"{texts[0]} to {texts[-1]} {unit} ({len(texts)} values)"
    return f"{', '.join(texts)} {unit}"
