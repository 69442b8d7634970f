"""One method's image of the current frame. It beamforms only when the frame changes."""

import dataclasses
from typing import Any

import numpy as np

from deepformer_jax._utils.drawing import ColorScale
from deepformer_jax.acquisition import Recording
from deepformer_jax.core.beamformers.method import Method
from deepformer_jax.evaluation.comparison.compared_method import ComparedMethod
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.output.display import COHERENCE_SCALE
from deepformer_jax.imaging.output.scan_conversion import ScanConverter
from deepformer_jax.models.architecture import NetworkInput
from deepformer_jax.models.declutter import DeclutterArchitecture
from deepformer_jax.viewer.overlays import DECIBEL_SCALE, MAX_SIDE_PIXELS, Layer

MIN_AMPLITUDE_RATIO = 1e-10


class MethodView:
    """Call `update` first."""

    def __init__(self, method: Method, options: Options) -> None:
        self._method, self._options = method, options
        self._frame: Recording | None = None
        self._strength: float | None = None
        self._converter: ScanConverter | None = None
        self._image_layer: tuple[Any, Any] = None, None

    def update(self, frame: Recording, strength: float | None) -> None:
        """Image `frame`, a recording of one frame. Only a `declutter` model takes a `strength`."""
        if (frame, strength) == (self._frame, self._strength):
            return
        method: Any = self._method
        # A model's input is scaled by its frame's own reference level, as in `compare`.
        if self._frame is None or (method.is_learned and frame is not self._frame):
            if strength is not None:
                self._architecture = _AdjustableDeclutter()
                method = dataclasses.replace(method, architecture=self._architecture)
            self.compared = ComparedMethod(frame, method, self._options)
        if strength is not None:
            self._architecture.state["strength"] = strength
        self._frame, self._image_layer = None, (None, None)  # until it succeeds
        self.compared.select_frame(frame)
        _ = self.compared.envelope
        self._frame, self._strength = frame, strength

    def create_layer(self, array: Any, scale: ColorScale) -> Layer:
        self._converter = self._converter or ScanConverter(self.compared.grid, MAX_SIDE_PIXELS)
        values = self._converter(np.asarray(array, np.float32), np.nan)
        return Layer(values, self._converter.extent_mm, scale)

    def get_image_layer(self, reference_level: float, gain_db_cm: float, pivot_m: float) -> Layer:
        """Return the levels in dB, with a depth gain that is 0 dB at the depth `pivot_m`."""
        if self._image_layer[0] != (key := (reference_level, gain_db_cm, pivot_m)):
            values, scale = self.compared.envelope, COHERENCE_SCALE
            if not self.compared.is_coherence:
                level_db = 20 * np.log10(np.maximum(values / reference_level, MIN_AMPLITUDE_RATIO))
                values = level_db + 100 * gain_db_cm * (self.depth_m - pivot_m)
                scale = DECIBEL_SCALE
            self._image_layer = key, self.create_layer(values, scale)
        return self._image_layer[1]

    @property
    def depth_m(self) -> np.ndarray:
        """Of each pixel, along its ray."""
        return self.compared.reconstructor.pipeline.plan.depth_m


@dataclasses.dataclass(frozen=True)
class _AdjustableDeclutter(DeclutterArchitecture):
    """For one frame. It keeps the network's output on each grid, and blends it at any strength."""

    state: dict[Any, Any] = dataclasses.field(default_factory=dict, compare=False)

    def form_arrays(self, spec: Any, variables: Any, frame: NetworkInput) -> Any:
        if (shape := frame.plan.grid.shape) not in self.state:
            self.state[shape] = self.run_network(spec, variables, frame)
        return self.state[shape](self.state["strength"])
