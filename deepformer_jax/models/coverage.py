"""Which acquisitions a network supports, judged by those that it was trained on."""

import dataclasses
import math
from collections.abc import Collection, Sequence

import numpy as np

from deepformer_jax._utils.settings import Settings
from deepformer_jax.acquisition.grid import Scan
from deepformer_jax.acquisition.subsampling import Subsampling
from deepformer_jax.core.delays.plan import Plan

TOLERANCE = 0.03
LOOSE_TOLERANCE = 0.15
"""For what depends on a centre frequency, which may have been estimated from the echoes."""
LOOSE_FIELDS = ("wavelength_m", "depth_step_m", "transmit_f_number")
FINE_PITCH = 0.5
"""In wavelengths. A finer pitch adds no information."""
CLOSE_BEAMS = 0.5
"""In beam widths. Transmits that are closer than this insonify everything between them."""


class ScanSummary(Settings):
    """What a network learns to expect of an acquisition."""

    transmits: str
    compounded: int
    """How many transmits insonify the whole image."""
    transmit_f_number: float
    """Zero without a focus."""
    scan: Scan
    subsampling: Subsampling
    """Of the grid's lines, whether the scanner or `keep_every` skipped their transmits."""
    channels: int
    pitch_m: float
    wavelength_m: float
    line_step_m: float
    """At the focus, or else half-way down."""
    depth_step_m: float

    def compute_invariants(self) -> dict[str, tuple[float, float]]:
        """Return the quantities that do not depend on scale, each with a relative tolerance."""
        subsampling = self.subsampling
        exact = {"keep_every_channel": subsampling.keep_every_channel}
        loose = {
            "the pitch in wavelengths": max(self.pitch_m / self.wavelength_m, FINE_PITCH),
            "the depth step in wavelengths": self.depth_step_m / self.wavelength_m,
        }
        if self.transmit_f_number:
            exact["the number of lines for each transmit"] = subsampling.keep_every
            loose["the transmit f-number"] = self.transmit_f_number
        if self.transmit_f_number and subsampling.keep_every > 1:
            gap = (
                subsampling.keep_every
                * self.line_step_m
                / (self.wavelength_m * self.transmit_f_number)
            )
            loose["the gap between transmits in beam widths"] = max(gap, CLOSE_BEAMS)
        return {
            **{name: (float(value), 0.0) for name, value in exact.items()},
            **{name: (value, LOOSE_TOLERANCE) for name, value in loose.items()},
        }


def summarize_scan(plan: Plan) -> ScanSummary:
    acquisition = plan.acquisition
    transmits = acquisition.transmits
    is_focused = transmits.are_scan_lines
    grid, subsampling = plan.get_line_grid(), plan.subsampling
    depth_m = np.median(transmits.focus_m if is_focused else grid.depth_m)
    if is_focused and (gap_count := plan.full_transmit_count - 1):
        keep_every = subsampling.keep_every * round((grid.shape[1] - 1) / gap_count)
        subsampling = subsampling.model_copy(update={"keep_every": keep_every})
    return ScanSummary(
        transmits=transmits.kind,
        compounded=0 if is_focused else len(transmits),
        transmit_f_number=np.median(transmits.focus_m / transmits.aperture_m) if is_focused else 0,
        scan=grid.scan,
        subsampling=subsampling,
        channels=acquisition.shape[1],
        pitch_m=acquisition.probe.pitch_m,
        wavelength_m=acquisition.wavelength_m,
        line_step_m=dataclasses.replace(grid, depth_m=np.array([depth_m])).line_step_m[0],
        depth_step_m=grid.depth_step_m,
    )


def compare_with_nearest(scan: ScanSummary, trained: Sequence[ScanSummary]) -> list[str]:
    """Return the mismatches with the most similar `trained` scan."""

    def list_mismatches(other: ScanSummary) -> list[str]:
        mismatches = []
        for name, value in scan:
            expected = getattr(other, name)
            tolerance = LOOSE_TOLERANCE if name in LOOSE_FIELDS else TOLERANCE
            if not isinstance(value, float):
                if value != expected:
                    mismatches.append(f"{name} is {value}, not {expected}")
            elif not math.isclose(value, expected, rel_tol=tolerance):
                mismatches.append(f"{name} is {value:.3g}, not {expected:.3g}")
        return mismatches

    return min(map(list_mismatches, trained), key=len)


def compare_with_range(scan: ScanSummary, trained: Sequence[ScanSummary]) -> list[str]:
    """Return how the transmits and invariants of `scan` lie outside those of `trained`."""
    # Unfocused waves are compounded before the network sees them, so their kinds are alike to it.
    kinds = sorted({other.transmits for other in trained})
    if bool(scan.compounded) not in {bool(other.compounded) for other in trained}:
        return [f"transmits are {scan.transmits}, not {' or '.join(kinds)}"]
    mismatches = []
    patterns = {other.subsampling.pattern for other in trained}
    if scan.transmit_f_number and scan.subsampling.pattern == "random" and "random" not in patterns:
        mismatches.append(f"the pattern is {scan.subsampling.pattern}, not regular")
    return mismatches + compare_invariants(scan, trained, scan.compute_invariants())


def compare_invariants(
    scan: ScanSummary, trained: Sequence[ScanSummary], names: Collection[str]
) -> list[str]:
    """Return those invariants of `scan` in `names` that lie outside the `trained` range."""
    mismatches, ranges = [], compute_ranges(trained)
    for name, (value, tolerance) in scan.compute_invariants().items():
        if name in ranges and name in names:
            low, high = ranges[name]
            if not low / (1 + tolerance) <= value <= high * (1 + tolerance):
                span = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (low, high)))
                mismatches.append(f"{name} is {value:.3g}, not {span}")
    return mismatches


def compute_ranges(trained: Sequence[ScanSummary]) -> dict[str, tuple[float, float]]:
    values: dict[str, list[float]] = {}
    for scan in trained:
        for name, (value, _) in scan.compute_invariants().items():
            values.setdefault(name, []).append(value)
    return {name: (min(numbers), max(numbers)) for name, numbers in values.items()}
