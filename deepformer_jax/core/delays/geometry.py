"""The pytrees from which delays are computed inside the compiled program. Units are SI."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from deepformer_jax.acquisition.firing import Firing
from deepformer_jax.core.signal.demodulation import Demodulation

AnyArray = Array | np.ndarray
Scalar = Float[Array, ""] | float


STATIC = {"static": True}
"""Marks a dataclass field as belonging to the pytree's structure, and so not traced."""


class Elements(NamedTuple):
    x_m: Float[AnyArray, " element"]
    z_m: Float[AnyArray, " element"]
    delay_s: Float[AnyArray, " element"]
    """How much later than its position implies each element receives an echo."""


class Waves(NamedTuple):
    """The ideal waves of `Transmits`, as a pytree."""

    origin_x_m: Float[AnyArray, "*transmit"]
    origin_z_m: Float[AnyArray, "*transmit"]
    angle_rad: Float[AnyArray, "*transmit"]
    focus_m: Float[AnyArray, "*transmit"]
    aperture_m: Float[AnyArray, "*transmit"]
    first_sample_s: Float[AnyArray, "*transmit"]


class Lens(NamedTuple):
    thickness_m: Scalar
    sound_speed_m_s: Scalar


class ExcessTimes(NamedTuple):
    """How much longer than at the uniform speed a wave takes from each element, through a map."""

    time_s: Float[AnyArray, "element distance sine"]
    step_m: Scalar


class Propagation(NamedTuple):
    """Everything that a delay depends on, apart from the pixel."""

    elements: Elements
    waves: Waves
    sound_speed_m_s: Scalar
    excess: ExcessTimes | None = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rays:
    """Each pixel as a depth along a ray from the probe. The pixels of a line may share one ray."""

    line_index: Int[AnyArray, " line"]
    """The image column of each line."""
    origin_x_m: Float[AnyArray, "line #depth"]
    origin_z_m: Float[AnyArray, "line #depth"]
    angle_rad: Float[AnyArray, "line #depth"]
    depth_m: Float[AnyArray, "line depth"]
    half_aperture_m: Float[AnyArray, "line depth"]
    first_element: Int[AnyArray, "line #depth"]
    """The index into `Geometry.element_order` at which the ray's channels start."""
    scan_position: Float[AnyArray, "line #depth"]
    """The ray's fractional index into `Geometry.transmit_order`."""
    is_skipped: bool = field(metadata=STATIC)
    """Whether the rays lie between focused transmits, and so need multi-line beamforming."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RepeatedLines:
    """A grid as equal cells of lines, one to an element. Delays are in baseband samples."""

    rays: Rays
    """The first cell's lines, in bands of depths. `line_index` counts them band by band."""
    elements: Elements
    """That cell's channels, some of which may lie beyond the array's ends."""
    ranks: Int[Any, " channel"]
    """Their indices into `Geometry.element_order`, were it unbounded."""
    step: Float[Any, " transmit"]
    """How much later a wave passes each cell than the one before."""
    shift: Int[Any, "transmit receiving_element"]
    fraction: Float[Any, "transmit receiving_element"]
    """The two add up to `step` times the element's index."""
    cell_size: int = field(metadata=STATIC)
    cell_count: int = field(metadata=STATIC)
    shift_count: int = field(metadata=STATIC)
    """A bound on the range of a transmit's `shift`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometry:
    """An acquisition and its pixels. Its size grows with pixels plus transmits, not their product.

    Masks and weights come from `nominal`. Delays come from `actual`, if there is one, so the image
    is a continuous function of it.
    """

    nominal: Propagation
    actual: Propagation | None
    line_groups: tuple[Rays, ...]
    """The transmits' own lines and then the skipped ones, of those that the grid has."""
    element_order: Int[AnyArray, " receiving_element"]
    transmit_order: Int[AnyArray, " scan_position"]
    """Both from left to right. Each focal zone's transmits follow those of the one above."""
    element_ranks: Int[AnyArray, "transmit channel"]
    """Each channel's index into `element_order`, or `UNUSED`."""
    min_coverage: Scalar
    """A channel is masked unless transmits with over this fraction of the weight recorded it."""
    firing: Firing
    lens: Lens | None
    element_normal_rad: Float[AnyArray, " element"]
    pitch_m: Scalar
    center_frequency_hz: Scalar
    modulation_frequency_hz: Scalar
    sampling_frequency_hz: Scalar
    """These two are the baseband's."""
    apodization: Any
    """A callable pytree from the offset within the aperture, −1 to 1, to a weight."""
    demodulation: Demodulation = field(metadata=STATIC)
    has_ideal_waves: bool = field(metadata=STATIC)
    """Whether `Waves` gives the arrival times in closed form. If not, `firing` gives them."""
    has_signed_weights: bool = field(metadata=STATIC)
    """Whether any element is inverted, by more than a window's side lobe."""
    is_compounded: bool = field(metadata=STATIC)
    """Whether every transmit contributes to every pixel."""
    neighbour_count: int = field(metadata=STATIC)
    """The focused transmits that retrospective DAS sums for a pixel."""
    zone_size: int = field(metadata=STATIC)
    """The transmits in one focal zone."""
    channel_count: int = field(metadata=STATIC)
    """Of the widest aperture."""
    depth_half_width: int = field(metadata=STATIC)
    subarray_fraction: float = field(metadata=STATIC)
    loading: float = field(metadata=STATIC)
    mask_faulty_channels: bool = field(metadata=STATIC)

    @property
    def wavelength_m(self) -> Any:
        return self.nominal.sound_speed_m_s / self.center_frequency_hz

    @property
    def propagation(self) -> Propagation:
        """What the delays are computed from."""
        return self.actual or self.nominal

    def drop_pixels(self) -> "Geometry":
        """Return the geometry for a stage that is given its `Rays`. It has fewer arrays to pass."""
        return replace(self, line_groups=())


def take_along_first_axis[Tree](tree: Tree, index: Any) -> Tree:
    """Index every array of `tree`."""
    return jax.tree.map(lambda values: jnp.asarray(values)[index], tree)
