"""Image quality metrics of linear envelopes, as the CUBDL challenge defines them.

A region is a real array of any shape, such as `envelope[mask]`. A metric that is undefined for its
input, such as the contrast of two blank regions, is NaN.
"""

from typing import Any

import numpy as np

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between

GCNR_BINS = 256


@np.errstate(divide="ignore", invalid="ignore")
def compute_contrast_db(inside: Any, outside: Any) -> float:
    """Return 20·log₁₀ of the ratio of the means, which is negative for a dark target.

    Args:
        inside: The envelope in the target.
        outside: The envelope in the background.
    """
    inside, outside = _convert_envelope("inside", inside), _convert_envelope("outside", outside)
    return float(20 * np.log10(inside.mean() / outside.mean()))


@np.errstate(divide="ignore", invalid="ignore")
def compute_cnr(inside: Any, outside: Any) -> float:
    """Return the contrast-to-noise ratio, |μᵢ − μₒ| / √(σᵢ² + σₒ²).

    Args:
        inside: The envelope in the target.
        outside: The envelope in the background.
    """
    inside, outside = _convert_values("inside", inside), _convert_values("outside", outside)
    return float(abs(inside.mean() - outside.mean()) / np.sqrt(inside.var() + outside.var()))


def compute_gcnr(inside: Any, outside: Any, *, bins: int = GCNR_BINS) -> float:
    """Return the generalised CNR: one minus the overlap of the regions' histograms.

    Args:
        inside: The envelope in the target.
        outside: The envelope in the background.
        bins: The number of equal bins over both regions' range. Few pixels per bin bias the
            result upward.
    """
    regions = _convert_values("inside", inside), _convert_values("outside", outside)
    require_between("bin count", convert_to_array("bins", bins, ndim=0, dtype=int), 2, 1e6, "bins")
    edges = np.histogram_bin_edges(np.concatenate(regions), bins)
    fractions = [np.histogram(region, edges)[0] / len(region) for region in regions]
    return max(float(1 - np.minimum(*fractions).sum()), 0.0)


@np.errstate(divide="ignore", invalid="ignore")
def compute_speckle_snr(region: Any) -> float:
    """Return μ/σ, which is 1.91 for fully developed speckle. Blurring raises it.

    Args:
        region: The envelope in uniform speckle.
    """
    region = _convert_envelope("region", region)
    return float(region.mean() / region.std())


def compute_fwhm(profile: Any, position: Any) -> float:
    """Return the distance between the outermost crossings of half the peak, interpolated linearly.

    It is NaN unless `profile` is below half its peak at both ends.

    Args:
        profile: The envelope along a line through a point target, axial or lateral.
        position: Of each sample, increasing. The result has its unit.
    """
    profile = _convert_envelope("profile", convert_to_array("profile", profile, ndim=1))
    position = convert_to_array("position", position, ndim=1)
    if len(position) != len(profile) or not np.all(np.diff(position) > 0):
        raise InputError(f"position must have {len(profile)} increasing values, as profile does")
    half_peak = profile.max() / 2
    first, last = np.flatnonzero(profile >= half_peak)[[0, -1]]
    if first == 0 or last == len(profile) - 1:
        return np.nan
    start, stop = (
        np.interp(half_peak, profile[pair], position[pair])
        for pair in ([first - 1, first], [last + 1, last])
    )
    return float(stop - start)


def _convert_values(name: str, values: Any) -> np.ndarray:
    if np.ma.isMaskedArray(values):
        values = values.compressed()
    values = convert_to_array(name, np.ravel(values), ndim=1)
    if not (values.size and np.isfinite(values).all()):
        raise InputError(f"{name} must have one or more values, all finite")
    return values


def _convert_envelope(name: str, values: Any) -> np.ndarray:
    values = _convert_values(name, values)
    if values.min() < 0:
        raise InputError(f"{name} reaches {values.min():g}; expected a linear envelope, not dB")
    return values
