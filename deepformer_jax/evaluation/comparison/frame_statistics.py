"""Each metric's mean and standard deviation over the frames of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

AVERAGED_COLUMNS = (
    *("contrast_db", "cnr", "gcnr", "speckle_snr"),
    *("axial_fwhm_mm", "lateral_fwhm_mm", "peak_x_mm", "peak_z_mm"),
)
ADDED_COLUMNS = ("frame_count", *(f"{name}_sd" for name in AVERAGED_COLUMNS))


def summarize_frames(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return one region's row, from its row in each frame. A NaN in any frame gives NaN."""
    summary = {**rows[0], **dict.fromkeys(ADDED_COLUMNS), "frame_count": len(rows)}
    for name in AVERAGED_COLUMNS:
        if rows[0][name] is not None:
            values = np.array([row[name] for row in rows], float)
            with np.errstate(invalid="ignore"):  # a black region has an infinite contrast
                summary |= {name: float(values.mean()), f"{name}_sd": float(values.std(ddof=1))}
    return summary
