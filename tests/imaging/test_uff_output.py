"""Beamformed UFF, read by the rules of USTB's MATLAB source, and by pyuff-ustb."""

import h5py
import numpy as np
import pytest
import pyuff_ustb

import deepformer_jax as df
from deepformer_jax import formats
from deepformer_jax._utils.files import OUTPUT_MARKER, has_marker
from tests.support import create_acquisition

ANGLES_RAD, DEPTHS_M = np.linspace(-0.3, 0.4, 5), np.linspace(2e-3, 9e-3, 7)
ZEROS, X_M = np.zeros(5), np.linspace(-3e-3, 2e-3, 5)
GRIDS = {
    "linear": df.Grid.from_axes(X_M, DEPTHS_M),
    "steered": df.Grid(X_M, ZEROS, ZEROS + 0.2, DEPTHS_M),
    "phased": df.Grid(ZEROS, ZEROS, ANGLES_RAD, DEPTHS_M),
    "convex": df.Grid(
        0.04 * np.sin(ANGLES_RAD), 0.04 * (np.cos(ANGLES_RAD) - 1), ANGLES_RAD, DEPTHS_M
    ),
    "points": df.Grid.from_points(*np.random.default_rng(0).uniform(0, 0.01, (2, 7, 5))),
}
IQ = (np.random.default_rng(1).normal(size=(3, 7, 5, 2)) @ [1, 1j]).astype(np.complex64)


def write_images(path, grid):
    acquisition = create_acquisition([0.0], focus_m=np.inf)
    df.save_images(df.Images(np.abs(IQ), np.abs(IQ), IQ, grid, acquisition, ()), path)
    return path


def read_matlab_object(item):
    """Follow `uff.read_object`: dispatch on `char` attributes, and reverse each array's axes."""
    for key in ("class", "name"):
        attribute = item.attrs.get_id(key)
        assert (attribute.shape, attribute.dtype.kind) == ((), "S")
    class_name = item.attrs["class"].decode()
    if class_name == "single":
        is_complex = item.attrs["complex"].item()
        return np.transpose(item["real"][()] + 1j * item["imag"][()] if is_complex else item[()])
    members = {name: read_matlab_object(item[name]) for name in sorted(item)}
    if (count := np.prod(item.attrs["size"])) > 1:
        assert len(members) == count
        return list(members.values())
    return {"class": class_name} | {
        item[name].attrs["name"].decode(): members[name] for name in item
    }


def compute_matlab_pixels_m(scan):
    """Return the (depth, line) x and z that USTB derives from a scan's axes."""
    if scan["class"] == "uff.linear_scan":
        return np.meshgrid(scan["x_axis"], scan["z_axis"])
    origins = scan["origin"] if isinstance(scan["origin"], list) else [scan["origin"]]
    distance_m, azimuth = np.array([[point["distance"], point["azimuth"]] for point in origins]).T
    return [
        distance_m * project(azimuth) + np.outer(scan["depth_axis"], project(scan["azimuth_axis"]))
        for project in (np.sin, np.cos)
    ]


@pytest.mark.parametrize("name", ["linear", "steered", "phased", "convex"])
def test_matlab_reading_rules_recover_frames_and_pixels(tmp_path, name):
    grid = GRIDS[name]
    with h5py.File(write_images(tmp_path / "a.uff", grid)) as file:
        assert file.attrs["version"].tolist() == [b"v1.2.0"]  # indexed as a cell
        actual = read_matlab_object(file["beamformed_data"])
    assert actual["data"].shape == (35, 1, 1, 3)
    frames = actual["data"].reshape((7, 5, 3), order="F")  # as in `get_image`
    np.testing.assert_array_equal(np.moveaxis(frames, -1, 0), IQ)
    pixels_m = compute_matlab_pixels_m(actual["scan"])
    np.testing.assert_allclose(pixels_m, [grid.x_m, grid.z_m], atol=1e-9)


@pytest.mark.parametrize("name", GRIDS)
def test_pyuff_ustb_reads_reversed_axes(tmp_path, name):
    grid = GRIDS[name]
    actual = pyuff_ustb.Uff(str(write_images(tmp_path / "a.uff", grid))).read("beamformed_data")
    np.testing.assert_array_equal(actual.data.T[:, 0, 0], IQ.T.reshape(-1, 3))
    np.testing.assert_allclose(np.ravel(actual.scan.x), grid.x_m.T.ravel())
    np.testing.assert_allclose(np.ravel(actual.scan.z), grid.z_m.T.ravel())


def test_current_and_earlier_layouts_are_recognized_as_output(tmp_path):
    earlier_path = tmp_path / "earlier.uff"
    with h5py.File(earlier_path, "w", userblock_size=512) as file:
        file.attrs["version"] = "v1.2.0"
        file["beamformed_data/data/real"] = np.zeros((35, 1, 1, 3))
        file["beamformed_data"].attrs["class"] = "uff.beamformed_data"
    with earlier_path.open("r+b") as user_block:
        user_block.write(OUTPUT_MARKER)
    for path in (earlier_path, write_images(tmp_path / "current.uff", GRIDS["convex"])):
        assert has_marker(path)
        assert not formats.may_hold_samples(path)
        with pytest.raises(df.InputError, match="beamformed"):
            df.open_recording(path)
