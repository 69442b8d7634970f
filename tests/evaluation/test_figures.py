import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import deepformer_jax as df
from deepformer_jax.datasets.dataset import AcquiredFrame, Dataset
from deepformer_jax.evaluation import figures, methods, panels, report
from deepformer_jax.evaluation.comparison.regions import load_regions
from deepformer_jax.evaluation.scoring import Score

SCALE = panels.ColorScale("Amplitude (dB)", -50.0, 0)


def create_grid(scan, line_count=41):
    steps, depth_m = np.linspace(-1, 1, line_count), np.linspace(0, 0.04, 81)
    if scan == "linear":
        return df.Grid.from_axes(0.015 * steps, depth_m)
    angle_rad, radius_m = 0.6 * steps, 0.03 * (scan == "convex")
    origins_m = radius_m * np.sin(angle_rad), radius_m * (np.cos(angle_rad) - 1)
    return df.Grid(*origins_m, angle_rad, depth_m)


@pytest.mark.parametrize(("scan", "line_count"), [("linear", 41), ("sector", 41), ("convex", 1100)])
def test_rendered_disc_has_its_true_position_and_shape(scan, line_count):
    grid = create_grid(scan, line_count)
    values = np.where(np.hypot(grid.x_m - 0.006, grid.z_m - 0.025) < 0.005, -50.0, -10.0)
    figure = panels.plot_panels([[panels.Panel("", values, grid, SCALE)]])
    canvas, axes = FigureCanvasAgg(figure), figure.axes[0]
    canvas.draw()
    rows, columns = np.nonzero(np.asarray(canvas.buffer_rgba())[::-1, :, 0] < 102)
    pixels = np.column_stack([columns, rows]) + 0.5
    pixels = pixels[
        (np.abs(pixels - axes.bbox.get_points().mean(0)) < axes.bbox.size / 2 - 4).all(1)
    ]
    positions_mm = axes.transData.inverted().transform(pixels)
    assert positions_mm.mean(axis=0) == pytest.approx([6, 25], abs=0.25)
    assert positions_mm.std(axis=0) == pytest.approx([2.5, 2.5], rel=0.05)  # half the radius
    assert pixels[:, 0].std() == pytest.approx(pixels[:, 1].std(), rel=0.05)


def test_long_titles_overlap_nothing_and_stay_text():
    grid = create_grid("linear")
    titles = [
        f"$run_{index}$ {'W' * 30}\n1/4 of transmits at random (seed 0)" for index in range(7)
    ]
    rows = panels.wrap_panels([panels.Panel(title, -grid.z_m, grid, SCALE) for title in titles])
    figure = panels.plot_panels(rows)
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [axes.get_tightbbox(renderer) for axes in figure.axes]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert figure.get_figwidth() * 25.4 <= 180.001
    svg = panels.encode_figure(figure, "svg", dpi=20).decode()
    assert "$run_6$" in "".join(part.partition("</text>")[0] for part in svg.split("<text")[1:])


def test_region_labels_stay_within_their_panel():
    grid = create_grid("linear")
    regions = {
        "skin": {"center_mm": [0, 2], "size_mm": [8, 4]},
        "full depth": {"center_mm": [14, 20], "size_mm": [2, 40]},
        "a long name " * 8: {"center_mm": [-13, 20], "radius_mm": 2},
        "ring": {"center_mm": [0, 36], "radius_mm": 4, "inner_radius_mm": 2},
    }
    points = {"wire": {"center_mm": [-14, 0.5], "radius_mm": 3}}
    outlines = load_regions({"regions": regions, "points": points}).list_outlines()
    figure = panels.plot_panels([[panels.Panel("DAS", -grid.z_m, grid, SCALE)]], outlines)
    FigureCanvasAgg(figure).draw()
    axes = figure.axes[0]
    boxes = [text.get_bbox_patch().get_window_extent() for text in axes.texts]
    assert len(boxes) == 5
    assert all(axes.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))


@pytest.mark.parametrize(
    ("keep_every", "expected"),
    [(1, ["das"]), (2, ["das_multiline", "mv_multiline = mv_interpolated"])],
)
def test_report_figure_has_das_and_no_repeated_image(monkeypatch, keep_every, expected):
    dataset = Dataset(*Path(__file__).parents[1].glob("stored/format_1/datasets/*/*/1.0.0"))
    target, half = dataset.read_target("test", 0), df.Subsampling(keep_every=2)
    gains = {
        "model": 0.9,
        "das": 2,
        "das_multiline": 2,
        "mv_multiline": 0.5,
        "mv_interpolated": 0.5,
    }
    network = methods.EvaluatedMethod("model", df.Subsampling(keep_every=keep_every), None, "run")
    evaluated = [
        method._replace(compute_envelope=lambda _, name=method.method: gains[name] * target)
        for method in (network, *methods.create_baseline_methods([half]))
    ]
    score = Score(dataset.splits["test"][0], 0.5, 20.0, None, None, 1.0, 1.0, None, None)

    def acquire_frame(*arguments):  # without beamforming, which measuring the level needs
        return AcquiredFrame(dataset.get_pipeline(*arguments), None, float(target.max()))

    plotted_rows = []
    monkeypatch.setattr(dataset, "acquire_frame", acquire_frame)
    monkeypatch.setattr(panels, "plot_panels", lambda rows: plotted_rows.extend(rows) or Figure())
    monkeypatch.setattr(figures, "encode_png", lambda _: b"")
    report._plot_example_frames(dataset, {method: [score] for method in evaluated}, evaluated[:1])
    titles = [" ".join(panel.title.split()) for row in plotted_rows[::2] for panel in row]
    names = [re.split(" 1/2| all", title)[0] for title in titles]
    assert names == ["Target: mv", "model (run)", *expected]
