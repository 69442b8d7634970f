"""What the viewer computes, without a browser."""

import dataclasses
import functools
from unittest import mock

import numpy as np
import pytest
from bokeh.document import Document

import deepformer_jax as df
from deepformer_jax import viewer
from deepformer_jax.evaluation.comparison.regions import RegionSet, load_regions
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import Pipeline
from deepformer_jax.models import declutter
from deepformer_jax.viewer.page import Page
from deepformer_jax.viewer.renderer import Renderer, Request
from deepformer_jax.viewer.source import Source
from tests.support import PLANE_WAVE, create_noise_frame, create_point_frame, create_recording

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("viewer")]

REQUEST = Request(("das",), 0, None, None, 1.0, 0.0, "", RegionSet({}, {}), "")
REGIONS = {
    "regions": {
        "inner": {"center_mm": [0, 8], "radius_mm": 1, "background": "outer"},
        "outer": {"center_mm": [0, 12], "size_mm": [4, 2]},
    }
}


def create_renderer(recording):
    return Renderer(Source(lambda *_: recording, repr, None, Options(), ["das"], (), None, None))


def render(renderer, **changes):
    return list(renderer.iterate_renderings(REQUEST._replace(**changes)))[-1]


def test_only_the_shown_frames_are_read_and_depth_gain_does_not_beamform():
    frame = create_noise_frame(PLANE_WAVE)
    read_frame = mock.Mock(side_effect=lambda index: frame * (1 if index == 0 else 10))
    renderer = create_renderer(df.Recording("long", PLANE_WAVE, 1000, read_frame, frame.dtype))
    first, last = (render(renderer, frame=index).pictures["das"].image for index in (0, 999))
    np.testing.assert_allclose((last.values - first.values)[:-1], 20, atol=0.1)
    with mock.patch.object(Pipeline, "prepare_frame", side_effect=AssertionError):
        gained = render(renderer, frame=999, depth_gain_db_cm=2.0).pictures["das"].image
    depth_span_cm = (last.extent_mm[2] - last.extent_mm[3]) / 10
    gain_db = (gained.values - last.values)[[0, -1], 5]
    np.testing.assert_allclose(gain_db, [-depth_span_cm, depth_span_cm], atol=0.02)
    assert read_frame.call_args_list == [mock.call(0), mock.call(999)]


def test_command_reproduces_the_grey_scale():
    """The page is driven through its widgets, and its call to `compare` is evaluated."""
    frames = np.float32([create_noise_frame(PLANE_WAVE, seed) * (1 + seed) for seed in (0, 1)])
    recording, document = create_recording(PLANE_WAVE, frames), Document()
    format_call = functools.partial(viewer._format_compare_call, {})
    source = Source(lambda *_: recording, format_call, None, Options(), ["das"], (), None, None)
    Page(source, mock.Mock(submit=lambda job, *arguments: job(*arguments)), document)
    values = {"Frame": 1, "Gain (dB)": -7, "Depth gain (dB/cm)": 3, "Dynamic range (dB)": 30}
    for title, value in values.items():
        document.select_one({"title": title}).value = value
    while document.session_callbacks:
        document.session_callbacks[0].callback()
    command = document.get_model_by_name("command").children[0].value
    panel = eval(command, {"df": df, "recording": recording}).images["das"].panel
    image = document.get_model_by_name("DAS").renderers[0]
    (levels_db,), mapper = image.data_source.data["image"], image.glyph.color_mapper
    assert (panel.scale.low, mapper.low - mapper.high) == (-30, -30)
    for rows in (slice(None, 40), slice(-40, None)):
        shown_db = np.median(levels_db[rows]) - mapper.high
        assert shown_db == pytest.approx(np.median(panel.values[rows]), abs=0.5)


def test_strength_gives_the_metrics_of_compare_without_beamforming_again():
    frames = [
        create_noise_frame(PLANE_WAVE, seed) + create_point_frame((0, 8e-3)) for seed in (0, 1)
    ]
    recording = create_recording(PLANE_WAVE, np.float32(frames))
    renderer = create_renderer(recording)
    changes = {"labels": ("das", "declutter"), "region_set": load_regions(REGIONS)}
    render(renderer, **changes)
    full = render(renderer, frame=1, overlay="Declutter's level change", **changes)
    assert [bool(picture.overlay) for picture in full.pictures.values()] == [False, True]
    with mock.patch.object(declutter, "compute_features", side_effect=AssertionError):
        mild = render(renderer, frame=1, strength=0.4, **changes)
    expected = df.compare(
        recording, methods=["das"], models=["declutter"], strength=0.4, frame=1, regions=REGIONS
    )
    assert full.metrics != mild.metrics
    assert mild.metrics == expected.metrics


def test_map_overlay_shows_the_speeds_that_are_determined():
    speeds = df.SoundSpeedMap.from_layers([8e-3], [1450, 1580])
    speeds = speeds._replace(confidence=1.0 * (speeds.z_m[:, None] > 2e-3))
    recording = create_recording(PLANE_WAVE, [create_noise_frame(PLANE_WAVE)])
    renderer = create_renderer(df.adjust(recording, sound_speed_m_s=speeds))
    values, extent_mm, _ = render(renderer, overlay="Sound-speed map").pictures["das"].overlay
    rows = np.linspace(extent_mm[3], extent_mm[2], len(values)).searchsorted([1, 7, 9])
    np.testing.assert_allclose(values[rows, 5], [np.nan, 1450, 1580], rtol=1e-4)


def test_rejected_map_is_reported_whenever_it_is_selected():
    recording = create_recording(PLANE_WAVE, [create_noise_frame(PLANE_WAVE)])

    def open_recording(sound_speed, _):
        return df.adjust(recording, sound_speed_m_s=sound_speed)

    renderer = Renderer(Source(open_recording, repr, "map", Options(), ["das"], (), None, None))
    for sound_speed in ("map", None, "map"):
        warnings = render(renderer, sound_speed=sound_speed, labels=()).warnings
        assert ("keeps the uniform 1540 m/s" in "".join(warnings)) == (sound_speed == "map")


def test_doppler_overlay_shows_the_velocity_of_a_moving_point():
    frames = [create_point_frame((0, 8e-3 - 20e-6 * index)) for index in range(8)]
    recording = create_recording(PLANE_WAVE, np.float32(frames))
    (error,) = render(create_renderer(recording), overlay="Doppler velocity").errors
    assert "--prf-hz" in error
    renderer = create_renderer(dataclasses.replace(recording, prf_hz=2e3))
    layer = render(renderer, frame=5, overlay="Doppler velocity").pictures["das"].overlay
    assert np.nanmedian(layer.values) == pytest.approx(20e-6 * 2e3, rel=0.2)
