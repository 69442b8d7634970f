"""Estimating the medium's sound speed, from speckle or else from point targets."""

import functools

import numpy as np
from jaxtyping import Float

from deepformer_jax._utils.errors import InputError
from deepformer_jax.acquisition import Acquisition, Frame
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.imaging.autofocus.focus_quality import (
    SPEED_RATIOS,
    SpeedSweep,
    create_search_grid,
    refine_speed_ratio,
)
from deepformer_jax.imaging.autofocus.point_targets import estimate_ratio_from_points

LINE_COUNT, BAND_COUNT, DEPTHS_PER_BAND = 32, 14, 32
MIN_BAND_POWER = 1e-3
"""Relative to the strongest band."""
MIN_SUPPORTING_BANDS = 4
"""A mirror's coherence can peak at a wrong speed, but only in the bands that it crosses."""
MIN_PROMINENCE = 1.1
"""Of a supporting band's coherence at the best speed, over that at either end of the range."""
HIGH_COHERENCE, MIN_PROMINENCE_IF_COHERENT = 0.2, 1.02
"""Speckle has about 0.5 under a focused beam, and 1 / channels under one unfocused wave."""


def estimate_sound_speed_m_s(acquisition: Acquisition, frame: Frame) -> float:
    """Return the speed that focuses `frame` best, or raise `InputError` if none clearly does."""
    sweep = SpeedSweep(acquisition, frame)
    ratio = _estimate_ratio_from_speckle(sweep) or estimate_ratio_from_points(sweep)
    if ratio is None:
        low, high = SPEED_RATIOS[[0, -1]] * acquisition.sound_speed_m_s
        raise InputError(
            f"no sound speed from {low:.0f} to {high:.0f} m/s clearly focuses it best; that needs "
            "isolated point targets, or speckle under focused or compounded transmits"
        )
    return round(float(ratio * acquisition.sound_speed_m_s), 0)


def _estimate_ratio_from_speckle(sweep: SpeedSweep) -> float | None:
    """Return the speed ratio at which the channels are most coherent at many depths, or None."""
    scan = create_search_grid(sweep.acquisition, BAND_COUNT * DEPTHS_PER_BAND)
    margin = scan.shape[1] // 6
    positions = np.linspace(margin, scan.shape[1] - 1 - margin, LINE_COUNT)
    lines = np.unique(positions.round()).astype(int)
    grid = Grid(scan.origin_x_m[lines], scan.origin_z_m[lines], scan.angle_rad[lines], scan.depth_m)

    @functools.cache
    def measure_bands(ratio: float) -> Float[np.ndarray, "2 band"]:
        """Return each band's coherence, and its power relative to the strongest."""
        powers = sweep.measure_lines(ratio, grid)
        coherent, total = (
            power.reshape(BAND_COUNT, -1).sum(axis=1) for power in (powers.coherent, powers.total)
        )
        if not total.max() > 0:
            raise InputError("its first frame, from which the sound speed is found, is blank")
        return np.stack([coherent / (total + MIN_BAND_POWER * total.max()), total / total.max()])

    def measure_coherence(ratio: float) -> float:
        # The most coherent bands dominate, since away from the transmit focus the peak is biased.
        return float(np.mean(measure_bands(ratio)[0] ** 4) ** (1 / 4))

    coherences = [measure_coherence(ratio) for ratio in SPEED_RATIOS]
    best_index = int(np.argmax(coherences))
    (best, power), (first, _), (last, _) = map(measure_bands, SPEED_RATIOS[[best_index, 0, -1]])
    prominence = MIN_PROMINENCE_IF_COHERENT if max(coherences) > HIGH_COHERENCE else MIN_PROMINENCE
    support_mask = (best > prominence * np.maximum(first, last)) & (power > MIN_BAND_POWER)
    if support_mask.sum() < MIN_SUPPORTING_BANDS:
        return None
    return refine_speed_ratio(measure_coherence, best_index)
