"""The echogenicity map of a scan."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.simulation.anatomy import limbs, neck
from deepformer_jax.simulation.anatomy.canvas import (
    COLUMN_STEP_MM,
    FILTER_RADIUS,
    ROW_STEP_MM,
    Canvas,
)
from deepformer_jax.simulation.anatomy.subject import Subject, draw_subject

Anatomy = Literal["carotid", "thyroid", "biceps", "forearm"]
Side = Literal["left", "right"]
View = Literal["longitudinal", "transverse"]

_PAINTERS: dict[tuple[Anatomy, View], Callable[[Canvas, Subject], None]] = {
    ("carotid", "longitudinal"): neck.paint_carotid_longitudinal,
    ("carotid", "transverse"): neck.paint_carotid_transverse,
    ("thyroid", "longitudinal"): neck.paint_thyroid_longitudinal,
    ("thyroid", "transverse"): neck.paint_thyroid_transverse,
    ("biceps", "longitudinal"): limbs.paint_biceps_longitudinal,
    ("biceps", "transverse"): limbs.paint_biceps_transverse,
    ("forearm", "longitudinal"): limbs.paint_forearm_longitudinal,
    ("forearm", "transverse"): limbs.paint_forearm_transverse,
}
# Vessels, fibres and bones are straighter along their length than around it.
_BEND_MM: dict[View, float] = {"longitudinal": 0.15, "transverse": 0.55}


@dataclass(frozen=True)
class Scan:
    """One free-hand sweep over one anatomy of one subject."""

    subject_seed: int
    anatomy: Anatomy
    side: Side
    view: View

    def __post_init__(self) -> None:
        if self.subject_seed < 0:
            raise InputError(f"subject_seed must not be negative, but is {self.subject_seed}")


def compute_echogenicity(
    scan: Scan, sweep: float, x_m: Float[np.ndarray, " column"], z_m: Float[np.ndarray, " row"]
) -> Float[np.ndarray, "row column"]:
    """Return the scatterers' standard deviation as float32, 1 in thyroid parenchyma.

    The map holds the shadows of bone and air and the enhancement beyond vessels, but neither
    speckle nor the attenuation that all soft tissue shares. `sweep` runs from 0 to 1 over the
    scan. `x_m` is 0 at the centre of the probe and `z_m` is 0 at the skin; the anatomy is laid
    out for 24 mm to either side and 45 mm of depth.
    """
    if not 0 <= sweep <= 1:
        raise InputError(f"sweep must lie between 0 and 1, not {sweep}")
    x_mm = x_m * (1e3 if scan.side == "left" else -1e3)
    z_mm = z_m * 1e3
    columns_mm = _create_axis(float(x_mm.min()), float(x_mm.max()), COLUMN_STEP_MM)
    # Rows always start at the skin, because shadows accumulate from the surface.
    rows_mm = _create_axis(min(float(z_mm.min()), 0.0), float(z_mm.max()), ROW_STEP_MM)
    canvas = Canvas(
        columns_mm, rows_mm, _create_generator(scan), sweep, bend_mm=_BEND_MM[scan.view]
    )
    _PAINTERS[scan.anatomy, scan.view](canvas, draw_subject(scan.subject_seed))
    by_column = _resample_rows(canvas.compute_amplitude().T, columns_mm, x_mm)
    return _resample_rows(np.ascontiguousarray(by_column.T), rows_mm, z_mm)


def _create_generator(scan: Scan) -> np.random.Generator:
    """Return a random generator that is specific to `scan`."""
    choices = ((Anatomy, scan.anatomy), (Side, scan.side), (View, scan.view))
    key = [get_args(kind).index(value) for kind, value in choices]
    return np.random.default_rng(np.random.SeedSequence(scan.subject_seed, spawn_key=key))


def _create_axis(low_mm: float, high_mm: float, step_mm: float) -> Float[np.ndarray, " point"]:
    """Return integer multiples of `step_mm`, so that all fields of view share grid points."""
    first, last = np.floor(low_mm / step_mm), np.ceil(high_mm / step_mm)
    return step_mm * np.arange(first - FILTER_RADIUS, last + FILTER_RADIUS + 1)


def _resample_rows(
    values: Float[np.ndarray, "old other"],
    old_mm: Float[np.ndarray, " old"],
    new_mm: Float[np.ndarray, " new"],
) -> Float[np.ndarray, "new other"]:
    """Interpolate linearly along the first axis."""
    position = np.interp(new_mm, old_mm, np.arange(old_mm.size))
    index = position.astype(np.intp)
    weight = (position - index).astype(np.float32)[:, None]
    return (1 - weight) * values[index] + weight * values[index + 1]
