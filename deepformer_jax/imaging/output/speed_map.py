"""Sound-speed maps as files: arrays, which can be read again, or a figure."""

import os
from pathlib import Path

import numpy as np

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, require_type
from deepformer_jax.acquisition.sound_speed_map import SoundSpeedMap, draw_map
from deepformer_jax.formats.common import translate_read_errors
from deepformer_jax.formats.containers import open_tree
from deepformer_jax.imaging.image import Image
from deepformer_jax.imaging.output import check_destination

SUFFIXES = (".npz", ".png", ".pdf", ".svg")
MAX_CELL_COUNT = 2**24


def load_sound_speed_map(path: str | Path) -> SoundSpeedMap:
    """Read a map.

    Args:
        path: An `.npz`, `.mat` or HDF5 file with `sound_speed_m_s` as (z, x), `x_m` and `z_m`.
    """
    require_type("path", path, str, os.PathLike)
    path = Path(path)
    with translate_read_errors(path), open_tree(path) as tree:
        names = SoundSpeedMap._fields[: 4 if "confidence" in tree.members else 3]
        arrays = [tree.get_array(name) for name in names]
        if max(np.prod(array.shape) for array in arrays) > MAX_CELL_COUNT:
            raise InputError(f"the map has shape {arrays[0].shape}, above {MAX_CELL_COUNT} cells")
        values, x_m, z_m, *confidence = (np.array(array.read_all()) for array in arrays)
        x_m, z_m = (np.atleast_1d(axis.squeeze()) for axis in (x_m, z_m))  # MATLAB has no vectors
        return SoundSpeedMap(values, x_m, z_m, *confidence).validate()


def save_sound_speed_map(
    speeds: SoundSpeedMap, path: str | Path, image: Image | None = None
) -> None:
    """Write a map to a file, atomically.

    Args:
        speeds: The map.
        path: Its suffix selects the format: npz for arrays, or png, pdf or svg for a figure.
        image: For a figure, the B-mode to draw under and beside the map.
    """
    require_type("speeds", speeds, SoundSpeedMap)
    require_type("path", path, str, os.PathLike)
    require_type("image", image, Image, optional=True)
    path, speeds = Path(path), speeds.validate()
    check_destination(path, suffixes=SUFFIXES)
    with files.write_atomically(path) as temporary_path:
        if path.suffix.lower() != ".npz":
            _write_figure(speeds, image, temporary_path)
            return
        with temporary_path.open("wb") as file:
            np.savez(
                file,
                **{name: array for name, array in speeds._asdict().items() if array is not None},
            )


def _write_figure(speeds: SoundSpeedMap, image: Image | None, path: Path) -> None:
    from deepformer_jax.imaging.output.figure_style import StyledFigure, use_style  # slow

    with use_style():
        figure = StyledFigure(figsize=(10 if image else 5, 5), dpi=150)
        *others, axes = figure.subplots(
            1, 2 if image else 1, squeeze=False, gridspec_kw={"wspace": 0.6}
        )[0]
        draw_map(axes, speeds)
        if image:
            bmode = image.show("bmode", axes=others[0]).images[0]
            outside = np.ma.getmaskarray(bmode.get_array())
            darkness = np.where(outside, 1, 0.6 * (1 - bmode.norm(bmode.get_array()).filled(0)))
            layer = np.stack([1.0 * outside] * 3 + [darkness], axis=-1)
            axes.imshow(layer, extent=bmode.get_extent(), zorder=3)
        figure.savefig(path, bbox_inches="tight")
