"""Indexing, `repr` and display of results."""

import dataclasses
import io

import numpy as np
import PIL.Image
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import deepformer_jax as df
from tests.support import PLANE_WAVE, create_point_frame, create_recording

POINT_M = (1.1e-3, 8e-3)


@pytest.fixture(scope="module")
def images():
    frame = create_point_frame(POINT_M).astype(np.float32)
    recording = create_recording(PLANE_WAVE, [frame, frame / 10, frame / 100])
    return df.reconstruct(recording, dynamic_range_db=60)


def locate_maximum_mm(picture):
    values, (left, right, bottom, top) = picture.get_array(), picture.get_extent()
    row, column = (np.array(np.unravel_index(values.argmax(), values.shape)) + 0.5) / values.shape
    return left + (right - left) * column, top + (bottom - top) * row


def test_index_gives_an_image_and_slice_gives_images(images, tmp_path):
    envelope, bmode, iq = images[-1]
    for actual, stacked in ((envelope, images.envelope), (bmode, images.bmode), (iq, images.iq)):
        np.testing.assert_array_equal(actual, stacked[2])
    assert images[-1].level_change_db is None
    df.save_images(images[1:], tmp_path / "a.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["iq"], images.iq[1:])
    assert repr(images[1:]) == f"<Images: envelope, bmode, iq, each 2 × {len(iq)} × 32>"
    assert len(repr(images[0])) < 80
    with pytest.raises(IndexError):
        images[3]
    with pytest.raises(df.InputError, match="a frame index has type tuple"):
        images[0, 1]


def test_show_displays_decibels_on_millimetre_axes(images, monkeypatch):
    displayed = []
    monkeypatch.setattr(pyplot, "show", lambda: displayed.append(pyplot.gcf()))
    axes = images[1].show()
    pyplot.close(axes.figure)
    (picture,) = axes.images
    assert displayed == [axes.figure]
    assert locate_maximum_mm(picture) == pytest.approx(1e3 * np.array(POINT_M), abs=0.1)
    assert picture.get_array().max() == pytest.approx(-20, abs=0.5)
    assert (picture.get_clim(), axes.yaxis_inverted(), axes.get_aspect()) == ((-60, 0), True, 1)


def test_show_draws_the_level_change_if_there_is_one(images):
    with pytest.raises(df.InputError, match="'level_change_db'; this image has bmode"):
        images.show("level_change_db")
    changed = dataclasses.replace(images, level_change_db=-7 + 0 * images.bmode)
    (picture,) = changed[1:].show("level_change_db", axes=Figure().add_subplot()).images
    np.testing.assert_allclose(picture.get_array(), -7, atol=1e-4)


@pytest.mark.parametrize(("quantity", "expected"), [(None, -0.1), ("power", 0)])
def test_doppler_colors_only_coherent_flow(images, quantity, expected):
    is_flow = 1.0 * (np.hypot(images.x_m - 1e-3, images.z_m - 5e-3) < 1e-3)[None]
    arrays = -0.1 * is_flow, 1 + is_flow, is_flow, images.bmode[:1]
    flow = df.DopplerImages(*arrays, 1e3, 0.3, images.grid, PLANE_WAVE, ())
    bmode, overlay = flow[0].show(quantity, axes=Figure().add_subplot()).images
    assert bmode.get_array().max() == pytest.approx(0, abs=0.5)
    assert np.ma.median(overlay.get_array()) == pytest.approx(expected, abs=1e-3)
    assert (~overlay.get_array().mask).mean() == pytest.approx(is_flow.mean(), rel=0.2)


def test_notebook_gets_a_picture_unless_the_pixels_are_arbitrary(images):
    assert PIL.Image.open(io.BytesIO(images._repr_png_())).format == "PNG"
    points = df.Grid.from_points(images.x_m, images.z_m)
    assert dataclasses.replace(images, grid=points)._repr_png_() is None
