"""One browser tab. Widgets change at once, and a worker thread renders their latest values."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from bokeh import events, models
from bokeh.document import Document
from bokeh.themes import Theme

from deepformer_jax.viewer import assets, drawing
from deepformer_jax.viewer.canvas import ProfilePlots, create_palette
from deepformer_jax.viewer.controls import Controls
from deepformer_jax.viewer.messages import collect_errors
from deepformer_jax.viewer.overlays import DECIBEL_SCALE, LEVEL_CHANGE
from deepformer_jax.viewer.region_editor import RegionEditor
from deepformer_jax.viewer.renderer import Picture, Renderer, Rendering, Request, get_title
from deepformer_jax.viewer.source import Source

METHOD_COLORS = (
    *("#56b4e9", "#e69f00", "#b0a0ff", "#e87fb8", "#f0e442"),
    *("#dddddd", "#2fc79b", "#f0603c", "#b6e05a", "#c09870"),
)
METRIC_COLUMNS = {
    "contrast_db": ("Contrast (dB)", "%.1f"),
    "cnr": ("CNR", "%.2f"),
    "gcnr": ("gCNR", "%.3f"),
    "speckle_snr": ("SNR", "%.2f"),
    "lateral_fwhm_mm": ("Lateral (mm)", "%.3f"),
    "axial_fwhm_mm": ("Axial (mm)", "%.3f"),
}


class Page:
    def __init__(self, source: Source, executor: Executor, document: Document) -> None:
        self._source, self._executor, self._document = source, executor, document
        self._renderer, self._rendering = Renderer(source), Rendering()
        self._request: Request | None = None
        self._is_rendering, self._is_handling, self._errors = False, False, []
        self._controls = Controls(source, self._listen)
        self._editor = RegionEditor(source.regions, self._listen)
        self._canvas, self._profiles = self._editor.canvas, ProfilePlots()
        self._status, self._legend, self._metrics = (models.Div(margin=4) for _ in range(3))
        self._command = models.TextInput(sizing_mode="stretch_width", css_classes=["command"])
        self._copy, reset_zoom = models.Button(label="Copy"), models.Button(label="Reset zoom")
        script = "navigator.clipboard.writeText(command.value)"
        self._copy.js_on_click(models.CustomJS(code=script, args={"command": self._command}))
        self._listen(reset_zoom, events.ButtonClick, lambda _: self._canvas.reset_zoom())
        self._listen(self._canvas.x_range, "start")
        self._listen(self._canvas.x_range, "end")
        if source.regions and Path(source.regions).exists():
            with collect_errors(self._errors):
                self._editor.load_file()
        roots = {
            "controls": self._controls.column,
            "tools": models.Row(self._editor.tools, reset_zoom),
            "status": self._status,
            "stage": self._canvas.row,
            "readout": self._canvas.readout,
            "legend": self._legend,
            "playback": self._controls.playback,
            "region_form": self._editor.form,
            "file_form": self._editor.file_form,
            "metrics": self._metrics,
            "profiles": self._profiles.row,
            "command": models.Row(
                self._command, self._copy, sizing_mode="stretch_width", margin=(0, 8)
            ),
        }
        document.title = Path(source.recording.name).name
        document.theme = Theme(filename=assets.DIRECTORY / "theme.yaml")
        document.template = (assets.DIRECTORY / "page.html").read_text()
        for name, root in roots.items():
            root.name = name
            document.add_root(root)
        self._canvas.connect_document(document)
        self._canvas.show_pictures({key: Picture(get_title(key)) for key in source.initial_labels})
        document.on_event(events.DocumentReady, lambda event: self._refresh())

    def _listen(
        self, model: Any, trigger: Any, callback: Callable[..., None] | None = None
    ) -> None:
        """On a property's change or an event, call `callback`, show any error, and refresh."""

        def handle_event(*arguments: Any) -> None:
            if self._is_handling:  # our own change to a widget, and not the user's
                return
            self._is_handling, self._errors = True, []
            with collect_errors(self._errors):
                if callback:
                    callback(*arguments)
            self._is_handling = False
            self._refresh()

        if isinstance(trigger, str):
            model.on_change(trigger, lambda attr, old, new: handle_event())
        else:
            model.on_event(trigger, lambda event: handle_event(event))

    def _refresh(self) -> None:
        """Start to render if the request has changed, and show the latest rendering."""
        editor = self._editor
        request = Request(
            **self._controls.read_settings(),
            region_set=editor.region_set,
            selected_name=editor.selected_name,
        )
        if request != self._request and not self._is_rendering:
            self._request, self._is_rendering = request, True
            self._executor.submit(self._render_request, request, self._controls.play.active)
        self._show_rendering(request)

    def _render_request(self, request: Request, is_playing: bool) -> None:
        """Runs in the worker thread, which must not touch the document's models."""
        for rendering in self._renderer.iterate_renderings(request):
            if not (is_playing and rendering.progress):
                receive = functools.partial(self._receive_rendering, rendering)
                self._document.add_next_tick_callback(receive)

    def _receive_rendering(self, rendering: Rendering) -> None:
        self._rendering, self._is_rendering = rendering, bool(rendering.progress)
        self._is_handling = True
        self._canvas.show_pictures(rendering.pictures)
        if not rendering.progress:
            colors = self._get_colors()
            self._profiles.show_profiles({colors[k]: v for k, v in rendering.profiles.items()})
            self._controls.show_rendering(rendering)
        self._is_handling = False
        self._refresh()

    def _show_rendering(self, request: Request) -> None:
        rendering, controls = self._rendering, self._controls
        white_db = -controls.gain.value
        black_db = white_db - controls.dynamic_range.value
        self._canvas.set_display(black_db, white_db, controls.opacity.value)
        scales = dict.fromkeys(
            layer.scale._replace(low=black_db, high=white_db)
            if layer.scale is DECIBEL_SCALE
            else layer.scale
            for picture in rendering.pictures.values()
            for layer in filter(None, (picture.image, picture.overlay))
        )
        legends = [(scale, create_palette(scale)[::17]) for scale in scales]
        self._legend.text = assets.render_fragment("legend", legends)
        hint = drawing.TOOL_HINTS[self._editor.tool]
        self._status.text = assets.render_fragment("status", hint, rendering.progress)
        groups = {
            row["region"]: [key for key in METRIC_COLUMNS if row[key] is not None]
            for row in rendering.metrics
        }
        self._metrics.text = assets.render_fragment(
            "metrics",
            *([*self._errors, *rendering.errors], rendering.warnings, rendering.metrics),
            *(groups, METRIC_COLUMNS, self._get_colors()),
        )
        self._command.disabled = self._copy.disabled = self._is_rendering
        if not self._is_rendering:
            self._command.value = self._format_command(request)

    def _get_colors(self) -> dict[str, str]:
        labels = enumerate(self._source.choices)
        return {label: METHOD_COLORS[index % len(METHOD_COLORS)] for index, label in labels}

    def _format_command(self, request: Request) -> str:
        """Return the `compare` command whose figure has this page's images and grey scale."""
        source, rendering, editor = self._source, self._rendering, self._editor
        labels = [label for label, picture in rendering.pictures.items() if picture.image]
        if not (rendering.reference_level and rendering.depth_range_m):
            return ""
        choices = [source.choices[label] for label in labels]
        # The depth gain of `compare` is 0 dB where it is largest, and ours at half the depth.
        half_span_cm = 50 * (rendering.depth_range_m[1] - rendering.depth_range_m[0])
        gain_db = self._controls.gain.value + abs(request.depth_gain_db_cm) * half_span_cm
        has_strength = request.strength < 1 and any(map(source.has_strength, labels))
        keywords = {
            "methods": [item for kind, item in choices if kind == "method"] or None,
            "models": [item for kind, item in choices if kind == "model"] or None,
            "strength": request.strength if has_strength else None,
            "sound_speed_m_s": request.sound_speed,
            "keep_every": request.keep_every,
            "frame": request.frame or None,
            "depth_gain_db_cm": request.depth_gain_db_cm or None,
            "reference_level": float(f"{rendering.reference_level * 10 ** (-gain_db / 20):.4g}"),
            "lateral_range_m": self._canvas.get_lateral_crop_m(),
            "level_change": request.overlay == LEVEL_CHANGE or None,
            "profiles": bool(editor.region_set.points) or None,
            "regions": editor.path if any(editor.region_set) else None,
        }
        if (range_db := self._controls.dynamic_range.value) != source.dynamic_range_db:
            keywords["dynamic_range_db"] = range_db
        is_unsaved = any(editor.region_set) and not editor.is_saved
        return source.format_command(keywords) + "  # save the regions first" * is_unsaved
