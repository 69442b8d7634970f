"""The waves that a frame is recorded with."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from deepformer_jax._utils.errors import InputError, convert_to_array, require_between
from deepformer_jax.acquisition.coordinates import ROUNDING, compute_scan_position_m

PerTransmit = Float[np.ndarray, " transmit"]
PerElement = Float[np.ndarray, "transmit element"]

WAVE_FIELDS = ("origin_x_m", "angle_rad", "focus_m", "aperture_m", "first_sample_s")
ELEMENT_FIELDS = ("element_delays_s", "element_weights")


@dataclass(frozen=True, eq=False)
class Transmits:
    """The waves of one frame. The first five arguments are one number, or one for each transmit.

    A transmit is a delay and a signed weight for each element. By default they are those of the
    ideal wave that the first five arguments describe. If they are given, that wave need only be
    near: it then chooses the image's lines, and the elements give the arrival times.

    Args:
        origin_x_m: Where the wave's axis leaves the probe.
        angle_rad: Its direction, from the z axis towards greater x.
        focus_m: The distance along the axis at which the wave converges: positive if it is
            focused, infinite for a plane wave, zero for a single element, negative if it diverges.
        aperture_m: The width of the elements that fire.
        first_sample_s: From when the pulse's peak passes the origin to the first sample.
        element_delays_s: (transmit, element) times from then until each element emits the peak.
        element_weights: (transmit, element) amplitudes. Zero is off, and negative is inverted.
    """

    origin_x_m: PerTransmit
    angle_rad: PerTransmit
    focus_m: PerTransmit
    aperture_m: PerTransmit
    first_sample_s: PerTransmit
    element_delays_s: PerElement | None = None
    element_weights: PerElement | None = None

    def __post_init__(self) -> None:
        arrays = {
            name: convert_to_array(name, [value] if np.isscalar(value) else value, ndim=1)
            for name, value in vars(self).items()
            if name in WAVE_FIELDS
        }
        lengths = {name: len(array) for name, array in arrays.items()}
        if len(set(lengths.values()) - {1}) > 1:
            raise InputError(f"the transmits' arrays differ in length: {lengths}")
        for name, array in zip(arrays, np.broadcast_arrays(*arrays.values()), strict=True):
            object.__setattr__(self, name, array.copy())
            is_invalid = np.isnan(array) if name == "focus_m" else ~np.isfinite(array)
            if is_invalid.any() or not array.size:
                raise InputError(
                    f"the transmits' {name} is missing or not finite: {array[is_invalid][:3]}"
                )
        if (angle_rad := np.abs(self.angle_rad).max()) >= np.pi / 2:
            raise InputError(f"a transmit is steered by {angle_rad:g} radians; were degrees meant?")
        require_between("first sample time", np.abs(self.first_sample_s).max(), 0, 1e-2, "s")
        if not self.aperture_m.min() > 0:
            raise InputError(f"aperture_m is {self.aperture_m.min():g}; expected a positive width")
        for name in ELEMENT_FIELDS:
            if (value := getattr(self, name)) is not None:
                array = convert_to_array(name, value, ndim=2)
                if len(array) != len(self):
                    raise InputError(f"{name} has {len(array)} rows, for {len(self)} transmits")
                if not np.isfinite(array).all():
                    raise InputError(f"{name} must be finite; got {array[~np.isfinite(array)][0]}")
                object.__setattr__(self, name, array)
        if self.element_weights is not None and not self.element_weights.any(axis=1).all():
            index = self.element_weights.any(axis=1).argmin()
            raise InputError(f"transmit {index} has no active element")

    def __len__(self) -> int:
        return len(self.origin_x_m)

    def __getitem__(self, index: Any) -> "Transmits":
        rows = np.atleast_1d(np.arange(len(self))[index])
        return Transmits(
            **{name: values[rows] for name, values in vars(self).items() if values is not None}
        )

    @property
    def position_m(self) -> PerTransmit:
        return compute_scan_position_m(self.origin_x_m, self.angle_rad)

    @property
    def kind(self) -> str:
        kinds = np.select(
            [np.isinf(self.focus_m), self.focus_m > 0, self.focus_m == 0],
            ["plane-wave", "focused", "single-element"],
            "diverging",
        )
        return " and ".join(np.unique(kinds))

    @property
    def are_scan_lines(self) -> bool:
        """Whether each transmit insonifies one line, and not the whole image."""
        return self.kind == "focused"

    @property
    def have_crossing_lines(self) -> bool:
        """Whether lines converge, other than where a view's steering ramps to zero at its edge."""
        order = self.arrange_in_zones()[0]
        is_reversed = np.diff([self.origin_x_m[order], self.angle_rad[order]]) < -10 * ROUNDING
        gaps = np.flatnonzero(is_reversed[1])
        is_ramp = 1 < len(gaps) < len(order) / 2 and np.ptp(gaps) == len(gaps) - 1
        return bool(is_reversed[0].any() or (len(gaps) and not is_ramp))

    def arrange_in_zones(self) -> Int[np.ndarray, "zone line"]:
        """Return the transmits' indices, from left to right and from the shallowest focus.

        A line with fewer foci than another repeats its deepest. Unfocused waves are one zone.
        """
        order = np.argsort(self.position_m, stable=True)
        if not self.are_scan_lines:
            return order[None]
        is_new_line = np.diff(self.position_m[order], prepend=-np.inf) >= ROUNDING
        order = order[np.lexsort((self.focus_m[order], np.cumsum(is_new_line)))]
        starts = np.flatnonzero(is_new_line)
        counts = np.diff(starts, append=len(order))
        return order[starts + np.minimum(np.arange(counts.max())[:, None], counts - 1)]
