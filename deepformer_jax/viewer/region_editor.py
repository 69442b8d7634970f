"""The regions of a page: drawing, naming, pairing, loading and saving them."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from bokeh import events, models

from deepformer_jax._utils.errors import InputError
from deepformer_jax.evaluation.comparison.regions import Region, RegionSet, load_regions
from deepformer_jax.viewer import drawing
from deepformer_jax.viewer.canvas import Canvas
from deepformer_jax.viewer.region_file import RegionFiles, RegionTree, convert_to_tree

COLOR, SELECTED_COLOR = "#4dd8ff", "#ffd84d"
CLICK_TOLERANCE = 0.02
"""Of the visible width. A click this near a polygon's first or last vertex closes it."""

Listen = Callable[[Any, Any, Callable[..., None]], None]
"""Registers a callback for a model's property or event."""


class RegionEditor:
    """Every change is validated as a region file, so `region_set` is one that `compare` accepts."""

    def __init__(self, path: Any, listen: Listen) -> None:
        self.region_set = self._saved_set = RegionSet({}, {})
        self.selected_name = ""
        self.canvas = Canvas(self._connect_plot)
        self._listen, self._files = listen, RegionFiles()
        self._vertices: list[complex] = []
        self._drag_start = 0j
        self.tools = models.RadioButtonGroup(labels=list(drawing.TOOL_HINTS), active=0)
        self._selection = models.Select(title="Region", width=120)
        self._name = models.TextInput(title="Name", width=110)
        self._background = models.Select(title="Background", width=120)
        self._path = models.TextInput(title="File", value=str(path or "regions.yaml"), width=140)
        self._delete, load, self._save = (
            models.Button(label=label, align="end") for label in ("Delete", "Load", "Save")
        )
        self.form = models.Row(self._selection, self._name, self._background, self._delete)
        self.file_form = models.Row(self._path, load, self._save)
        listen(self.tools, "active", self._change_tool)
        listen(self._selection, "value", lambda: self._select_region(self._selection.value))
        listen(self._name, "value", self._rename_region)
        listen(self._background, "value", self._change_background)
        listen(self._delete, events.ButtonClick, lambda _: self._replace_name(None))
        listen(load, events.ButtonClick, lambda _: self.load_file())
        listen(self._path, "value", lambda: self._mark_saved(RegionSet({}, {})))
        listen(self._save, events.ButtonClick, self._save_file)
        self._select_region("")

    @property
    def tool(self) -> str:
        return self.tools.labels[self.tools.active]

    @property
    def path(self) -> Path:
        return Path(self._path.value).expanduser()

    @property
    def is_saved(self) -> bool:
        return self.region_set == self._saved_set

    def load_file(self) -> None:
        self.region_set = self._saved_set = self._files.load_regions(self.path)
        self._select_region([*self.region_set.get_areas()][-1])

    def _save_file(self, _: Any) -> None:
        self._files.save_regions(self.path, self.region_set)
        self._mark_saved(self.region_set)

    def _mark_saved(self, region_set: RegionSet) -> None:
        self._saved_set = region_set
        self._select_region(self.selected_name)

    def _connect_plot(self, plot: models.Plot) -> None:
        # Two quick clicks anywhere are a DoubleTap. A click or drag that starts slowly is a Press.
        for callback, event_types in (
            (self._handle_click, (events.Tap, events.DoubleTap)),
            (self._start_drag, (events.PanStart, events.Press)),
            (self._continue_drag, (events.Pan, events.PanEnd, events.PressUp)),
        ):
            for event_type in event_types:
                self._listen(plot, event_type, callback)

    def _change_tool(self) -> None:
        self._vertices = []
        self.canvas.enable_panning(self.tool == "Pan")
        self._draw_outlines()

    def _is_near(self, first: complex, second: complex) -> bool:
        return abs(first - second) < CLICK_TOLERANCE * self.canvas.get_span_mm()

    def _handle_click(self, event: Any) -> None:
        position, vertices = complex(event.x, event.y), self._vertices
        if self.tool not in ("Polygon", "Point"):
            self._select_region(drawing.find_region_at(self.region_set, position) or "")
        elif self.tool == "Point":
            self._add_region([position])
        elif not any(self._is_near(position, end) for end in vertices[:1] + vertices[-1:]):
            vertices.append(position)
            self._draw_outlines(self._create_entry(vertices))
        elif len(vertices) > 2:
            self._add_region(vertices)

    def _start_drag(self, event: Any) -> None:
        self._drag_start = complex(event.x, event.y)
        if self.tool == "Move":
            self._handle_click(event)

    def _continue_drag(self, event: Any) -> None:
        start, end, name = self._drag_start, complex(event.x, event.y), self.selected_name
        is_finished = not isinstance(event, events.Pan)
        if isinstance(event, events.PressUp) and self._is_near(start, end):
            self._handle_click(event)
        elif self.tool == "Move" and name:
            tree = convert_to_tree(self.region_set)
            entries = tree["points" if name in tree["points"] else "regions"]
            entries[name] = drawing.translate_entry(entries[name], end - start)
            self._draw_outlines(entries[name])
            if is_finished:
                self._commit_tree(tree, name)
        elif self.tool not in ("Pan", "Move", "Polygon"):
            self._draw_outlines(self._create_entry([start, end]))
            if is_finished:
                self._add_region([start, end])

    def _create_entry(self, positions: list[complex]) -> dict[str, Any]:
        selected = self.region_set.get_areas().get(self.selected_name)
        if self.tool == "Ring" and not selected:
            raise InputError("a ring is drawn around the selected region; draw or select one first")
        center = complex(*selected.create_outlines()[0].mean(axis=0)) if selected else 0j
        return drawing.create_entry(self.tool, positions, center)

    def _add_region(self, positions: list[complex]) -> None:
        """A new region becomes the background of the selected one, if that is not yet paired."""
        self._vertices = []
        self._draw_outlines()  # removes the preview, also if the region is refused
        tree, prefix = convert_to_tree(self.region_set), self.tool.lower()
        names = (f"{prefix} {index}" for index in itertools.count(1))
        name = next(name for name in names if name not in self.region_set.get_areas())
        tree["points" if self.tool == "Point" else "regions"][name] = self._create_entry(positions)
        backgrounds = {region.background for region in self.region_set.regions.values()}
        if {name, self.selected_name} <= tree["regions"].keys() - backgrounds:
            tree["regions"][self.selected_name].setdefault("background", name)
        self._commit_tree(tree, name)

    def _rename_region(self) -> None:
        if not (name := self._name.value) or name in self.region_set.get_areas():
            self._name.value = self.selected_name
            raise InputError(f"the name is {name!r}; expected one that is not empty or in use")
        self._replace_name(name)

    def _replace_name(self, new_name: str | None) -> None:
        """Rename the selected region, also as a background. None deletes it."""
        tree, names = convert_to_tree(self.region_set), {self.selected_name: new_name}
        for entry in tree["regions"].values():
            if entry.get("background") == self.selected_name:
                entry["background"] = new_name
        for section, entries in tree.items():
            pairs = ((names.get(name, name), entry) for name, entry in entries.items())
            tree[section] = {name: entry for name, entry in pairs if name}
        self._commit_tree(tree, new_name or "")

    def _change_background(self) -> None:
        tree = convert_to_tree(self.region_set)
        tree["regions"][self.selected_name]["background"] = self._background.value or None
        self._commit_tree(tree, self.selected_name)

    def _commit_tree(self, tree: RegionTree, selected_name: str) -> None:
        self.region_set = load_regions(tree) if any(tree.values()) else RegionSet({}, {})
        self._select_region(selected_name)

    def _select_region(self, name: str) -> None:
        self.selected_name, regions = name, self.region_set.regions
        self._selection.update(options=["", *self.region_set.get_areas()], value=name)
        self._name.update(value=name, disabled=not name)
        self._background.update(
            options=[("", "none"), *((other, other) for other in regions if other != name)],
            value=(name in regions and regions[name].background) or "",
            disabled=name not in regions,
        )
        self._delete.disabled, self._save.disabled = not name, not any(self.region_set)
        self._save.button_type = "default" if self.is_saved else "primary"
        self._draw_outlines()

    def _draw_outlines(self, preview: dict[str, Any] | None = None) -> None:
        shapes = self.region_set.list_outlines()
        if preview:
            shapes.append(("", Region.model_construct(**preview).create_outlines()))
        rows = [
            (
                *np.concatenate([outline, outline[:1]]).T,
                outline[:, 0].mean(),
                outline[:, 1].min(),
                name if index == 0 else "",
                SELECTED_COLOR if name in ("", self.selected_name) else COLOR,
            )
            for name, outlines in shapes
            for index, outline in enumerate(outlines)
        ]
        source = self.canvas.outlines
        source.data = {key: [row[index] for row in rows] for index, key in enumerate(source.data)}
