"""Images as beamformed data, in the layout that USTB's `uff.read_object` reads in MATLAB."""

from pathlib import Path

import h5py
import numpy as np

from deepformer_jax._utils.deferred_error_file import DeferredErrorFile
from deepformer_jax._utils.files import OUTPUT_MARKER
from deepformer_jax.acquisition.grid import Grid, PixelGrid
from deepformer_jax.formats.uff.objects import (
    mark_numeric,
    write_object,
    write_object_array,
    write_point,
    write_version,
)
from deepformer_jax.imaging.stream import Images, Stream

POSITION_TOLERANCE_M = 1e-7


def write(images: Images | Stream, path: Path) -> None:
    """Store (frame, 1, 1, pixel) with depth fastest. MATLAB reverses the axes of HDF5."""
    grid, acquisition = images.grid, images.acquisition
    with DeferredErrorFile(path) as output, h5py.File(output, "w", userblock_size=512) as file:
        write_version(file)
        group = write_object(
            file,
            "beamformed_data",
            "beamformed_data",
            modulation_frequency=acquisition.center_frequency_hz,
            sampling_frequency=acquisition.sound_speed_m_s / (2 * grid.depth_step_m),
        )
        group.attrs.update(images.provenance or {})
        _write_scan(group, grid)
        real, imag = _create_pixel_datasets(group, (len(images), 1, 1, grid.x_m.size))
        for index, image in enumerate(images):
            pixels = np.asarray(image.envelope if image.iq is None else image.iq).T.ravel()
            real[index, 0, 0], imag[index, 0, 0] = pixels.real, pixels.imag
            output.raise_deferred_error()
    with path.open("r+b") as user_block:  # HDF5 readers skip it
        user_block.write(OUTPUT_MARKER)


def _create_pixel_datasets(
    parent: h5py.Group, shape: tuple[int, ...]
) -> tuple[h5py.Dataset, h5py.Dataset]:
    data = parent.create_group("data")
    mark_numeric(data, is_complex=True)
    real, imag = (data.create_dataset(name, shape, "f4") for name in ("real", "imag"))
    for component in (real, imag):
        mark_numeric(component)
    imag.attrs["imaginary"] = [1]
    return real, imag


def _write_scan(parent: h5py.Group, grid: Grid | PixelGrid) -> None:
    """USTB plots a `linear_scan` or `sector_scan`, but not a plain `scan`."""
    x_m, z_m = grid.x_m, grid.z_m
    if max(np.ptp(x_m, axis=0).max(), np.ptp(z_m, axis=1).max()) < POSITION_TOLERANCE_M:
        write_object(parent, "scan", "linear_scan", x_axis=x_m[0], z_axis=z_m[:, 0])
        return
    # A sector stores its pixels too, because pyuff-ustb would compute them in another order.
    pixels = {"x": x_m.T.ravel(), "y": np.zeros(x_m.size), "z": z_m.T.ravel()}
    if isinstance(grid, PixelGrid):
        write_object(parent, "scan", "scan", **pixels)
        return
    axes = {"azimuth_axis": grid.angle_rad, "depth_axis": grid.depth_m}
    _write_origins(write_object(parent, "scan", "sector_scan", **axes, **pixels), grid)


def _write_origins(scan: h5py.Group, grid: Grid) -> None:
    """Write one point if all lines share it, and otherwise an array with one for each line."""
    origins_m = grid.origin_z_m + 1j * grid.origin_x_m
    if np.abs(origins_m - origins_m[0]).max() < POSITION_TOLERANCE_M:
        origins_m = origins_m[:1]
    names = write_object_array(scan, "origin", "point", len(origins_m))
    for name, origin_m in zip(names, origins_m, strict=True):
        write_point(scan, name, abs(origin_m), np.angle(origin_m))
