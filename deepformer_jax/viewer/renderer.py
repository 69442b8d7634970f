"""From the controls' values to pictures and metrics, with the classes that `compare` uses."""

import dataclasses
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from deepformer_jax.acquisition import Recording
from deepformer_jax.evaluation.comparison.profiles import Profiles
from deepformer_jax.evaluation.comparison.region_metrics import RegionSampler
from deepformer_jax.evaluation.comparison.regions import RegionSet
from deepformer_jax.imaging.options import Options
from deepformer_jax.viewer.messages import WarningCollector, collect_errors
from deepformer_jax.viewer.method_view import MethodView
from deepformer_jax.viewer.overlays import OVERLAYS, Layer, OverlayInput
from deepformer_jax.viewer.source import Source
from deepformer_jax.workflows import comparison


class Request(NamedTuple):
    labels: tuple[str, ...]
    frame: int
    sound_speed: Any
    keep_every: int | None
    strength: float
    depth_gain_db_cm: float
    overlay: str
    region_set: RegionSet
    selected_name: str


class Picture(NamedTuple):
    title: str
    image: Layer | None = None
    overlay: Layer | None = None


@dataclass
class Rendering:
    """What a page shows.

    Attributes:
        progress: The step that is running. Empty once the rendering is complete.
        reference_level: The envelope at 0 dB: the DAS peak of the first frame that was shown.
        depth_range_m: Of the first image.
        profiles: Through the selected point, for each method.
    """

    progress: str = ""
    frame: int | None = None
    sound_speed_m_s: float | None = None
    reference_level: float | None = None
    depth_range_m: tuple[float, float] | None = None
    pictures: dict[str, Picture] = field(default_factory=dict)
    metrics: list[dict[str, Any]] = field(default_factory=list)
    profiles: dict[str, Profiles] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Renderer:
    """Holds one frame and its images, whatever the length of the recording."""

    def __init__(self, source: Source) -> None:
        self._source, self._previous = source, Rendering()
        self._views: dict[str, MethodView] = {}
        self._imaging_key: Any = None
        self._frame_key: Any = None
        self._imaging_warnings: dict[str, None] = {}

    def iterate_renderings(self, request: Request) -> Iterator[Rendering]:
        """Yield the pictures so far before each slow step, then the result. It never raises."""
        previous = self._previous
        result = Rendering(frame=request.frame, reference_level=previous.reference_level)
        result.pictures = {label: Picture(get_title(label)) for label in request.labels}
        pending = {label: previous.pictures.get(label) for label in request.labels}
        with collect_errors(result.errors):
            for progress in self._render(request, result):
                pictures = {
                    label: picture if picture.image else pending[label] or picture
                    for label, picture in result.pictures.items()
                }
                yield dataclasses.replace(previous, progress=progress, pictures=pictures)
        self._previous = result
        yield result

    def _render(self, request: Request, result: Rendering) -> Iterator[str]:
        changes = {"keep_every": request.keep_every, "depth_gain_db_cm": 0.0}
        options = Options(**dict(self._source.options) | changes)
        if self._imaging_key != (key := (request.sound_speed, request.keep_every)):
            self._imaging_key, self._views, self._imaging_warnings = key, {}, {}
            is_estimated = request.sound_speed in ("auto", "map")
            yield "Estimating the sound speed" if is_estimated else "Reading the recording"
        self._views = {
            label: view for label, view in self._views.items() if label in request.labels
        }
        recording, warnings = self._source.get_recording(request.sound_speed, request.keep_every)
        result.sound_speed_m_s = recording.acquisition.sound_speed_m_s
        with WarningCollector(self._imaging_warnings):
            views = yield from self._form_images(request, recording, options, result)
        warnings = warnings | self._imaging_warnings
        with WarningCollector(warnings):
            if request.overlay and views:
                yield f"Computing the overlay: {request.overlay}"
                with collect_errors(result.errors, f"{request.overlay}: "):
                    source = OverlayInput(views, recording, request.frame, options)
                    for label, layer in OVERLAYS[request.overlay](source).items():
                        result.pictures[label] = result.pictures[label]._replace(overlay=layer)
            if any(request.region_set) and views:
                yield "Measuring the regions"
                with collect_errors(result.errors):
                    _measure_regions(request, views, result)
        result.warnings = list(warnings)

    def _form_images(
        self, request: Request, recording: Recording, options: Options, result: Rendering
    ) -> Generator[str, None, dict[str, MethodView]]:
        """Yield progress, and return the views that have an image."""
        is_new_frame = self._frame_key != (key := (recording, request.frame))
        if is_new_frame:
            self._frame, self._frame_key = comparison.select_frame(recording, request.frame), key
        views = {}
        for index, label in enumerate(request.labels, 1):
            if is_new_frame or label not in self._views:
                yield f"Beamforming {index} of {len(request.labels)}: {get_title(label)}"
            with collect_errors(result.errors, f"{label}: "):
                if label not in self._views:
                    self._views[label] = MethodView(self._source.load_method(label), options)
                view, has_strength = self._views[label], self._source.has_strength(label)
                view.update(self._frame, request.strength if has_strength else None)
                result.pictures[label] = _create_picture(label, view, request, result)
                views[label] = view
        return views


def get_title(label: str) -> str:
    return comparison.METHOD_TITLES.get(label, label)


def _create_picture(label: str, view: MethodView, request: Request, result: Rendering) -> Picture:
    """The first image sets the grey scale of `result`."""
    compared = view.compared
    result.reference_level = result.reference_level or compared.reconstructor.levels.white or 1.0
    result.depth_range_m = result.depth_range_m or (view.depth_m.min(), view.depth_m.max())
    layer = view.get_image_layer(
        result.reference_level, request.depth_gain_db_cm, sum(result.depth_range_m) / 2
    )
    suffix = f", {compared.subsampling}" * (compared.subsampling.keep_every > 1)
    return Picture(get_title(label) + suffix, layer)


def _measure_regions(request: Request, views: dict[str, MethodView], result: Rendering) -> None:
    """The profiles are through the selected point, or else the last one."""
    sampler = RegionSampler(request.region_set, [view.compared.grid for view in views.values()])
    metrics = [sampler.measure_method(label, view.compared) for label, view in views.items()]
    result.metrics = [row for rows in metrics for row in rows]
    if points := request.region_set.points:
        point = points.get(request.selected_name) or [*points.values()][-1]
        result.profiles = {label: v.compared.measure_profiles(point) for label, v in views.items()}
