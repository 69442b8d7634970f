"""The widgets that choose what is imaged, and how it is displayed."""

from collections.abc import Callable
from typing import Any

from bokeh import models

from deepformer_jax.viewer.assets import load_script
from deepformer_jax.viewer.overlays import OVERLAYS
from deepformer_jax.viewer.renderer import Rendering
from deepformer_jax.viewer.source import Source


class Controls:
    def __init__(self, source: Source, listen: Callable[[Any, str], None]) -> None:
        options, labels = source.options, list(source.choices)
        self._source = source
        self._methods = models.CheckboxButtonGroup(
            labels=labels, active=[labels.index(label) for label in source.initial_labels]
        )
        self._methods.css_classes = ["grid"]
        is_map = not isinstance(source.sound_speed, float | None) and source.sound_speed != "auto"
        is_map |= source.recording.acquisition.sound_speed_map is not None
        self._has_stated_speed = source.sound_speed is None and not is_map
        self._speed_mode = models.RadioButtonGroup(
            labels=["Value", "Auto", "Map"],
            active=2 if is_map else int(source.sound_speed == "auto"),
        )
        self._map = source.sound_speed if is_map else "map"
        self._initial_speed_m_s = source.recording.acquisition.sound_speed_m_s
        self._speed = models.Spinner(
            title="Sound speed (m/s)", value=self._initial_speed_m_s, step=10
        )
        steps = sorted({2, 3, 4, 6, 8, options.keep_every or 2})
        self._keep_every = models.Select(
            title="Transmits kept",
            options=[
                ("", "All"),
                *((str(step), f"1 in {step}") for step in steps),
            ],
            value=str(options.keep_every or ""),
        )
        self.dynamic_range = _create_slider(
            "Dynamic range (dB)", source.dynamic_range_db, 10, 100, 1
        )
        self.gain = _create_slider("Gain (dB)", 0, -30, 30, 1)
        self._depth_gain = _create_slider(
            "Depth gain (dB/cm)", options.depth_gain_db_cm, -4, 10, 0.1
        )
        strength = 1.0 if source.strength is None else source.strength
        self._strength = _create_slider("Declutter strength", strength, 0, 1, 0.05)
        self._overlay = models.Select(title="Overlay", options=[("", "None"), *OVERLAYS], value="")
        self.opacity = _create_slider("Overlay opacity", 0.7, 0, 1, 0.05)
        widgets = [
            *(self._methods, self._speed, self._speed_mode, self._keep_every, self.dynamic_range),
            *(self.gain, self._depth_gain, self._strength, self._overlay, self.opacity),
        ]
        self.column = models.Column(*widgets, sizing_mode="stretch_width", spacing=2)

        frame_count = len(source.recording)
        self._frame = _create_slider("Frame", 0, 0, max(frame_count - 1, 1), 1)
        self.play = models.Toggle(label="Play", width=64, align="center", margin=(0, 5, 0, 13))
        self._frame.margin = (0, 22, 8, 12)
        self.playback = models.Row(
            self.play, self._frame, sizing_mode="stretch_width", visible=frame_count > 1
        )
        advance_frame = load_script("advance_frame.js", play=self.play, slider=self._frame)
        for name in ("active", "tags"):
            self.play.js_on_change(name, advance_frame)
        for widget in (*widgets, self._frame):
            widget.sizing_mode = "stretch_width"
            listen(widget, "value" if "value" in widget.properties() else "active")
        listen(self.play, "active")

    def read_settings(self) -> dict[str, Any]:
        """Return the fields of `Request` that these widgets set."""
        speed_m_s = (
            self._initial_speed_m_s if self._speed.value is None else float(self._speed.value)
        )
        is_stated = self._has_stated_speed and speed_m_s == self._initial_speed_m_s
        sound_speed = (None if is_stated else speed_m_s, "auto", self._map)[self._speed_mode.active]
        return {
            "labels": tuple(self._methods.labels[index] for index in sorted(self._methods.active)),
            "frame": round(self._frame.value),
            "sound_speed": sound_speed,
            "keep_every": int(self._keep_every.value or 0) or None,
            "strength": round(self._strength.value, 6),
            "depth_gain_db_cm": round(self._depth_gain.value, 6),
            "overlay": self._overlay.value,
        }

    def show_rendering(self, rendering: Rendering) -> None:
        """Show an estimated sound speed, and let playback advance."""
        self._speed.disabled = self._speed_mode.active != 0
        if self._speed.disabled and rendering.sound_speed_m_s:
            self._speed.value = round(rendering.sound_speed_m_s)
        self._strength.disabled = not any(map(self._source.has_strength, rendering.pictures))
        self.play.tags = [rendering.frame]


def _create_slider(title: str, value: float, start: float, end: float, step: float) -> Any:
    """The range widens to hold an initial `value` from the command line."""
    limits = {"start": min(start, value), "end": max(end, value)}
    return models.Slider(
        title=title, value=value, step=step, format="0[.]00", bar_color="#2f6db0", **limits
    )
