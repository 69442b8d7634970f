"""One frame's image, and what B-mode and Doppler results share: indexing, `repr` and display."""

import dataclasses
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Self, overload

import jax
import numpy as np
from jaxtyping import ArrayLike, Complex, Float

from deepformer_jax._utils.errors import require_type
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.core.delays.geometry import STATIC
from deepformer_jax.core.recipe import DYNAMIC_RANGE_DB


class PixelArrays:
    """The base of a dataclass whose fields are arrays on a grid, except those marked static."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    __match_args__: ClassVar[tuple[str, ...]]

    def get_arrays(self) -> dict[str, Any]:
        """Return the per-pixel arrays that are not None, by name."""
        names = (f.name for f in dataclasses.fields(self) if not f.metadata.get("static"))
        return {name: array for name in names if (array := getattr(self, name)) is not None}

    def show(self, quantity: str | None = None, *, axes: Any = None) -> Any:
        """Draw the image on millimetre axes with a colour bar, and return the matplotlib axes.

        Args:
            quantity: `bmode` (the default) or `level_change_db`. For Doppler, `velocity_m_s` (the
                default), `power` or `bmode`. Of several images, the first is drawn.
            axes: Those to draw on. Default: a new pyplot figure, which is displayed.
        """
        from deepformer_jax.imaging.output import display  # matplotlib is slow to import

        return display.show_image(self._get_displayed_image(), quantity, axes)

    def _repr_png_(self) -> bytes | None:
        """What a notebook displays."""
        from deepformer_jax.imaging.output import display

        return display.render_png(self._get_displayed_image())

    def __repr__(self) -> str:
        arrays = self.get_arrays()
        shape = " × ".join(map(str, np.shape(arrays["bmode"])))
        return f"<{type(self).__name__}: {', '.join(arrays)}, each {shape}>"

    def _get_displayed_image(self) -> Any:
        return self


class SingleImage(PixelArrays):
    """It unpacks like a tuple of its positional fields."""

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self.__match_args__)

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Image(SingleImage):
    """One frame's image. It unpacks as `envelope, bmode, iq`.

    Attributes:
        envelope: Linear, in the units of the samples. For `slsc`, the coherence.
        bmode: From 0 to 1, on one scale for all frames.
        iq: Complex baseband, from the methods that keep the echo's phase; else None.
        level_change_db: From `declutter`, the local power over that of retrospective DAS on the
            same transmits, in a Gaussian window whose SD is 1.5 wavelengths; else None.
        grid: The pixels.
        dynamic_range_db: Of `bmode`. None if that is a coherence.
    """

    envelope: Float[ArrayLike, "depth line"]
    bmode: Float[ArrayLike, "depth line"]
    iq: Complex[ArrayLike, "depth line"] | None
    _: KW_ONLY
    level_change_db: Float[ArrayLike, "depth line"] | None = None
    grid: Grid | PixelGrid | None = field(default=None, metadata=STATIC)
    dynamic_range_db: float | None = field(default=DYNAMIC_RANGE_DB, metadata=STATIC)


class ImageStack[Item: SingleImage](PixelArrays):
    """The base of a dataclass with the fields of `item_type`, whose arrays have a frame axis."""

    item_type: ClassVar[type]

    @classmethod
    def _collect(cls, stream: Any) -> Self:
        """Stack the images of `stream`. A field that they lack is the stream's attribute."""
        stacked = jax.tree.map(lambda *arrays: np.stack(arrays), *stream)
        values = vars(stream) | vars(stacked)
        return cls(**{f.name: values[f.name] for f in dataclasses.fields(cls)})

    @property
    def x_m(self) -> Float[np.ndarray, "depth line"]:
        return self._get_stacked_item().grid.x_m

    @property
    def z_m(self) -> Float[np.ndarray, "depth line"]:
        return self._get_stacked_item().grid.z_m

    def get_arrays(self) -> dict[str, Any]:
        return self._get_stacked_item().get_arrays()

    def __len__(self) -> int:
        return len(self._get_stacked_item().bmode)

    def __iter__(self) -> Iterator[Item]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Item | Self:
        require_type("a frame index", index, int, np.integer, slice)
        arrays = {name: array[index] for name, array in self.get_arrays().items()}
        source = self if isinstance(index, slice) else self._get_stacked_item()
        return dataclasses.replace(source, **arrays)

    def _get_stacked_item(self) -> Any:
        names = (f.name for f in dataclasses.fields(self.item_type))
        return self.item_type(**{name: getattr(self, name) for name in names})

    def _get_displayed_image(self) -> Item:
        return self[0]
