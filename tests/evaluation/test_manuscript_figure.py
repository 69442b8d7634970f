"""A comparison's figure and profiles, from synthetic images."""

import dataclasses

import matplotlib
import numpy as np
import pytest
from fontTools.ttLib import TTFont
from matplotlib import font_manager

import deepformer_jax as df
from deepformer_jax.evaluation import panels
from deepformer_jax.evaluation.comparison.profiles import Profiles, extract_profiles
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.evaluation.comparison.result import ComparedImage
from deepformer_jax.imaging.output.display import LEVEL_CHANGE_SCALE

GRID = df.Grid.from_axes(np.linspace(-0.01, 0.01, 41), np.linspace(0, 0.02, 41))
PANEL = panels.create_decibel_panel("DAS", np.ones(GRID.shape), GRID, 1.0, 50.0)
IMAGE = ComparedImage(np.ones(GRID.shape), PANEL)


def plot_region(name):
    regions = load_regions({"regions": {name: {"center_mm": [0, 10], "radius_mm": 2}}})
    figure = df.Comparison({"das": IMAGE}, [], regions, ()).plot_figure()
    panels.encode_figure(figure, "pdf", dpi=20)
    return figure.axes[0].texts[0]


@pytest.mark.filterwarnings("error:Glyph")
def test_name_is_drawn_with_an_installed_font_or_else_numbered(tmp_path, monkeypatch, log):
    font = TTFont(f"{matplotlib.get_data_path()}/fonts/ttf/cmss10.ttf")
    for table in font["cmap"].tables:
        if table.isUnicode():
            table.cmap[ord("嚢")] = table.cmap[ord("A")]
    for record in font["name"].names:
        record.string = "Installed"
    font.save(tmp_path / "b.ttf")
    (tmp_path / "a.ttf").write_text("damaged")
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [*map(str, tmp_path.iterdir())])
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    label = plot_region("фон 嚢")
    assert (label.get_text(), label.get_fontfamily()) == ("фон 嚢", ["DejaVu Sans", "Installed"])
    assert plot_region("낭종").get_text() == "#1"
    assert "No installed font can draw '낭종', so the figure calls it #1" in log.text


def test_level_change_stays_beside_its_image():
    change = panels.Panel("change", PANEL.values - 9, GRID, LEVEL_CHANGE_SCALE)
    model = IMAGE._replace(panel=PANEL._replace(title="model"), change_panel=change)
    comparison = df.Comparison({"a": IMAGE, "b": IMAGE, "c": model, "d": IMAGE}, [], None, ())
    axes = {axes.get_title(): axes for axes in comparison.plot_figure().axes}
    assert axes["change"].get_position().y0 == axes["model"].get_position().y0
    assert axes["change"].images[0].get_clim() == (-20, 20)


def test_profile_joins_fine_lines_at_the_peak_to_coarse_ones_beyond():
    def create_image(grid):
        return np.exp(-np.abs(grid.x_m - 2.1e-3) / 1e-3 - np.abs(grid.z_m - 8e-3) / 2e-3), grid

    fine = create_image(df.Grid.from_axes(np.linspace(1.25e-3, 2.95e-3, 35), GRID.depth_m))
    spread = df.measure_point_spread(*fine, center_m=[2e-3, 8e-3], radius_m=1e-3)
    profiles = extract_profiles([fine, create_image(GRID)], spread, 3.0)
    assert profiles.lateral_mm[[0, -1]] == pytest.approx([-2.6, 2.9])
    assert len(profiles.lateral_mm) == 35 + 4 + 5
    neper_db = 20 / np.log(10)
    assert profiles.lateral_db == pytest.approx(-neper_db * np.abs(profiles.lateral_mm), abs=1e-6)
    assert profiles.axial_db == pytest.approx(-neper_db * np.abs(profiles.axial_mm) / 2, abs=1e-6)


def test_profile_plots_overlap_nothing():
    names = [f"wire {index}" for index in range(3)]
    points = {name: {"center_mm": [0, 10], "radius_mm": 2} for name in names}
    curve = Profiles(*(np.linspace(-2, 2, 5), np.array([-40.0, -10, 0, -10, -40])) * 2)
    figure = dataclasses.replace(
        df.Comparison({"das": IMAGE}, [], load_regions({"points": points}), ()),
        profiles={name: {"das": curve} for name in names},
    ).plot_figure()
    boxes = [artist.get_tightbbox() for artist in (*figure.axes, *figure.legends)]
    assert len(boxes) == 2 + 6 + 1
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
