"""The page, driven in headless Chromium."""

import contextlib
import csv
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from playwright import sync_api

import deepformer_jax as df
from deepformer_jax.formats.uff.writer import write_uff
from tests.support import (
    PLANE_WAVE,
    create_noise_frame,
    create_point_frame,
    create_recording,
    run_command,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("viewer")]

TIMEOUT_MS = 240_000
POINTS_MM = [(-1.5, 5), (0, 6.5), (1.5, 8)]
"""Of the point target in each frame."""
MARKUP = "<img src=x onerror=alert(1)> $$x$$"
LOCATE_SCRIPT = """([x, z]) => {
    const view = Bokeh.index.get_one(Bokeh.documents[0].get_model_by_name("stage").children[0])
    const {left, top} = view.el.getBoundingClientRect()
    return [left + view.frame.x_scale.compute(x), top + view.frame.y_scale.compute(z)]
}"""


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on("request", lambda request: is_local(request.url) or problems.append(request.url))
        yield page
        assert problems == []


@pytest.fixture
def recording():
    frames = [
        create_point_frame(1e-3 * np.array(point_mm)) + 0.1 * create_noise_frame(PLANE_WAVE, seed)
        for seed, point_mm in enumerate(POINTS_MM)
    ]
    return create_recording(PLANE_WAVE, np.float32(frames))


@contextlib.contextmanager
def run_viewer(*arguments):
    command = [sys.executable, "-m", "deepformer_jax", "view", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[1]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT_MS / 1000) == 0


def is_local(url):
    return url.startswith(("http://127.0.0.1:", "data:", "blob:"))


def wait_for_text(page, selector, text):
    sync_api.expect(page.locator(selector)).to_contain_text(text, timeout=TIMEOUT_MS)


def wait_for_command(page, pattern):
    """The command describes the latest complete rendering."""
    command = page.locator("#command input")
    sync_api.expect(command).to_have_value(re.compile(pattern), timeout=TIMEOUT_MS)
    return command.input_value()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def enter_text(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.keyboard.press("Tab")


def step_slider(page, title, step_count):
    page.locator(".bk-Slider", has_text=re.compile(title)).get_by_role("slider").focus()
    for _ in range(step_count):
        page.keyboard.press("ArrowRight")


def move_pointer(page, position_mm):
    page.mouse.move(*page.evaluate(LOCATE_SCRIPT, list(position_mm)), steps=2)


def draw_region(page, tool, hint, positions_mm):
    click_button(page, tool)
    wait_for_text(page, "#status", hint)
    is_drag = tool not in ("Polygon", "Point")
    for index, position_mm in enumerate(positions_mm):
        move_pointer(page, position_mm)
        if not is_drag or index == 0:
            page.mouse.down()
        if not is_drag or index == 1:
            page.mouse.up()
    wait_for_text(page, "#metrics", f"{tool.lower()} 1")


def read_level_db(page, position_mm):
    page.mouse.move(0, 0)
    sync_api.expect(page.locator("#readout")).not_to_contain_text("DAS", timeout=TIMEOUT_MS)
    page.mouse.move(*page.evaluate(LOCATE_SCRIPT, list(position_mm)))
    wait_for_text(page, "#readout", "DAS")
    return float(re.search(r"DAS (\S+) dB", page.locator("#readout pre").inner_text())[1])


def test_drawn_and_saved_regions_give_the_same_numbers_in_compare(page, recording):
    write_uff(recording, Path("my scan.uff"))
    with run_viewer("my scan.uff", "--method", "das") as url:
        page.goto(url)
        wait_for_command(page, "--method das")
        assert read_level_db(page, POINTS_MM[0]) > -3 > -20 > read_level_db(page, POINTS_MM[2])
        step_slider(page, "Frame", 2)
        step_slider(page, "Gain", 6)
        step_slider(page, "Depth gain", 5)
        wait_for_command(page, "--frame 2 --depth-gain 0.5")
        peak_db = read_level_db(page, POINTS_MM[2])
        assert peak_db > -3 > -20 > read_level_db(page, POINTS_MM[0])

        draw_region(page, "Circle", "centre", [(1.5, 8), (2.3, 8)])
        draw_region(page, "Ring", "inner", [(0.5, 8), (0, 8)])
        draw_region(page, "Rectangle", "corner", [(-2, 11), (2, 13)])
        draw_region(page, "Polygon", "vertex", [(-2, 3), (2, 3), (0, 5.5), (-2, 3)])
        draw_region(page, "Point", "radius", [POINTS_MM[2]])
        enter_text(page, "Name", MARKUP)
        wait_for_text(page, "#metrics", MARKUP)
        click_button(page, "Save")
        command = wait_for_command(page, r"--regions.*figure\.pdf$")
        cells = page.locator("#metrics td").all_inner_texts()

    saved = yaml.safe_load(Path("regions.yaml").read_text())
    assert saved["regions"]["circle 1"]["background"] == "ring 1"
    assert saved["regions"]["ring 1"]["inner_radius_mm"] == pytest.approx(1, abs=0.1)
    assert saved["regions"]["rectangle 1"]["size_mm"] == pytest.approx([4, 2], abs=0.1)
    assert saved["points"][MARKUP]["center_mm"] == pytest.approx(POINTS_MM[2], abs=0.1)
    run_command(*shlex.split(command)[1:])
    keys = ("contrast_db", "cnr", "gcnr", "speckle_snr", "lateral_fwhm_mm", "axial_fwhm_mm")
    rows = csv.DictReader(Path("figure.csv").read_text().splitlines())
    expected = [float(row[key]) for row in rows for key in keys if row[key]]
    assert len(cells) == len(expected) == 12
    for cell, value in zip(cells, expected, strict=True):
        assert float(cell) == pytest.approx(value, abs=0.51 * 10.0 ** -len(cell.split(".")[1]))


def test_notebook_page_plays_and_survives_failures(page, recording):
    def fail_to_beamform(channels):
        raise ValueError(MARKUP)

    viewer = df.view(recording, methods={"das": "das", MARKUP: fail_to_beamform})
    with contextlib.closing(viewer):
        page.set_content(viewer._repr_html_())
        frame = page.frame_locator("iframe")
        wait_for_text(frame, "#metrics", f"{MARKUP}: ValueError: {MARKUP}")
        frame.get_by_label("Sound speed").fill("15")
        page.keyboard.press("Tab")
        wait_for_text(frame, "#metrics", "15 m/s")
        frame.get_by_label("Sound speed").fill("1500")
        page.keyboard.press("Tab")
        wait_for_command(frame, r"sound_speed_m_s=1500.0\), methods=\['das'\]")
        click_button(frame, "Play")
        wait_for_command(frame, "frame=2")
