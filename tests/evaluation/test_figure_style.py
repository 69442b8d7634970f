import io
import os
import subprocess
import sys
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

import deepformer_jax as df
from deepformer_jax.evaluation import figures, panels
from deepformer_jax.evaluation.methods import TrainedRun
from deepformer_jax.imaging.output.overlay import Overlay

USER_SETTINGS = {
    "image.origin": "lower",
    "image.aspect": "auto",
    "axes.grid": True,
    "axes.facecolor": "red",
    "axes.prop_cycle": "cycler(color='mc')",
    "axes.unicode_minus": False,
    "figure.dpi": 37,
    "figure.autolayout": True,
    "font.size": 22,
    "font.sans-serif": "DejaVu Serif",
    "path.sketch": (2, 50, 2),
    "text.usetex": True,
    "text.hinting": "no_hinting",
    "xtick.minor.visible": True,
    "savefig.bbox": "tight",
    "savefig.transparent": True,
    "pdf.use14corefonts": True,
    "svg.image_inline": False,
}
RAMP = np.linspace(0, 1, 12).reshape(4, 3)


def render_panels():
    """Draw and save as a user does with the result of `Comparison.plot_figure`."""
    grid = df.Grid.from_axes(np.linspace(-0.01, 0.01, 3), np.linspace(0, 0.01, 4))
    panel = panels.Panel("DAS", RAMP, grid, panels.ColorScale("Coherence", 0, 1))
    figure = panels.plot_panels([[panel]], [("cyst", [np.array([[0.0, 4], [2, 6], [-2, 6]])])])
    canvas, png = FigureCanvasAgg(figure), io.BytesIO()
    canvas.draw()
    pixels = bytes(canvas.buffer_rgba())
    figure.savefig(png)
    vector_files = [panels.encode_figure(figure, name, dpi=20) for name in ("pdf", "svg")]
    return [pixels, png.getvalue(), *vector_files]


def render_training_curves():
    history = [SimpleNamespace(step=step, loss=-step, ssim=0.5, psnr=20) for step in (1, 2)]
    figure = figures.plot_training_curves([TrainedRun("$run^$", None, 2, {}, history, {}, [])])
    return [panels.encode_figure(figure, "png", dpi=40)]


def render_doppler_overlay():
    scale = panels.ColorScale("Velocity", -1, 1, ("blue", "red"))
    return [Overlay((-10, 10, 10, 0), scale).draw(RAMP, RAMP, RAMP > 0.5).tobytes()]


@pytest.mark.parametrize("render", [render_panels, render_training_curves, render_doppler_overlay])
def test_figure_ignores_and_preserves_user_settings(render, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # svg.image_inline would write files there
    expected = render()
    with matplotlib.rc_context(USER_SETTINGS):
        settings = repr(matplotlib.rcParams.copy())
        assert list(map(hash, render())) == list(map(hash, expected))
        assert repr(matplotlib.rcParams.copy()) == settings


def test_colormap_ignores_lookup_table_size_in_matplotlibrc(tmp_path):
    (tmp_path / "matplotlibrc").write_text("image.lut: 4")
    program = (
        "from deepformer_jax._utils.drawing import ColorScale\n"
        "print(*ColorScale('', 0, 1).create_colormap()(range(256))[:, 0])"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", program],
        env=os.environ | {"MATPLOTLIBRC": str(tmp_path)},
    )
    assert list(map(float, output.split())) == pytest.approx(np.linspace(0, 1, 256))
