"""Image quality metrics of linear envelopes. All but gCNR's bins follow the CUBDL challenge.

A region is a real array of any shape, such as `envelope[mask]`. A metric that is undefined for its
input, such as the contrast of two blank regions, is NaN.
"""

from typing import Any

import numpy as np

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between


@np.errstate(divide="ignore", invalid="ignore")
def compute_contrast_db(inside: Any, outside: Any) -> float:
    """Return 20·log₁₀ of the ratio of the means, which is negative for a dark target.

    Args:
        inside: The envelope in the target.
        outside: The envelope in the background.
    """
    inside, outside = convert_envelope("inside", inside), convert_envelope("outside", outside)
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


def compute_gcnr(inside: Any, outside: Any, *, bins: int | None = None) -> float:
    """Return the generalised CNR: one minus the overlap of the regions' histograms.

    By default the bin edges depend only on the values' ranks. So no increasing transform, such as
    log compression, changes the result, and an outlier counts as one pixel.

    Args:
        inside: The envelope in the target.
        outside: The envelope in the background.
        bins: Use this many bins of equal width instead, as CUBDL and zea do with 256. One bright
            pixel then lowers the result, and few pixels per bin raise it.
    """
    regions = _convert_values("inside", inside), _convert_values("outside", outside)
    if bins is None:
        return _compute_rank_gcnr(*regions)
    require_between("bin count", convert_to_array("bins", bins, ndim=0, dtype=int), 2, 1e6, "bins")
    edges = np.histogram_bin_edges(np.concatenate(regions), bins)
    fractions = [np.histogram(region, edges)[0] / len(region) for region in regions]
    return max(float(1 - np.minimum(*fractions).sum()), 0.0)


def _compute_rank_gcnr(inside: np.ndarray, outside: np.ndarray) -> float:
    """Use ∛n bins of equal probability for n pixels, since sampling noise adds bias in each bin.

    Coarse bins lose accuracy only where the densities cross. The two main crossings are the
    extrema of the difference between the CDFs, so those are bin edges too.
    """
    values = np.union1d(inside, outside)
    cdfs = np.array([np.sort(r).searchsorted(values, "right") / len(r) for r in (inside, outside)])
    difference = cdfs[0] - cdfs[1]
    bin_count = round(min(len(inside), len(outside)) ** (1 / 3))
    quantiles = cdfs.mean(axis=0).searchsorted(np.linspace(0, 1, bin_count + 1)[1:])
    edges = np.union1d(quantiles, [difference.argmin(), difference.argmax()])
    return min(float(np.abs(np.diff(difference[edges], prepend=0)).sum() / 2), 1.0)


@np.errstate(divide="ignore", invalid="ignore")
def compute_speckle_snr(region: Any) -> float:
    """Return μ/σ, which is 1.91 for fully developed speckle. Blurring raises it.

    Args:
        region: The envelope in uniform speckle.
    """
    region = convert_envelope("region", region)
    return float(region.mean() / region.std())


def compute_fwhm(profile: Any, position: Any) -> float:
    """Return the distance between the outermost crossings of half the peak, interpolated linearly.

    It is NaN unless `profile` is below half its peak at both ends.

    Args:
        profile: The envelope along a line through a point target, axial or lateral.
        position: Of each sample, increasing. The result has its unit.
    """
    profile = convert_envelope("profile", convert_to_array("profile", profile, ndim=1))
    position = convert_to_array("position", position, ndim=1)
    if len(position) != len(profile) or not np.all(np.diff(position) > 0):
        raise InputError(
            f"position has {len(position)} values, with a least step of "
            f"{np.diff(position).min(initial=np.inf):g}; expected {len(profile)} increasing values"
        )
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
        actual = values[~np.isfinite(values)][0] if values.size else "none"
        raise InputError(f"{name} must have one or more values, all finite; got {actual}")
    return values


def convert_envelope(name: str, values: Any) -> np.ndarray:
    """Return `values` flattened, or raise `InputError` unless they are finite and non-negative."""
    values = _convert_values(name, values)
    if values.min() < 0:
        raise InputError(f"{name} reaches {values.min():g}; expected a linear envelope, not dB")
    return values
