"""One example of the dataset: raw samples, geometry, the target and labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from deepformer_jax.acquisition import Acquisition, Frame, Probe, Transmits
from deepformer_jax.acquisition.grid import Grid
from deepformer_jax.acquisition.transmits import ELEMENT_FIELDS, WAVE_FIELDS
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import Envelope

PROBE_SCALARS = ("radius_m", "apex_z_m")
SCALARS = (
    "sampling_frequency_hz",
    "center_frequency_hz",
    "modulation_frequency_hz",
    "sound_speed_m_s",
)
LENS_SCALARS = ("lens_thickness_m", "lens_sound_speed_m_s")
LABELS = ("subject", "anatomy", "recording")


class Example(NamedTuple):
    raw: Frame
    acquisition: Acquisition
    grid: Grid
    target: Envelope


def create_features(sample_type: type) -> tfds.features.FeaturesDict:
    """Return the TFDS feature specification, with `raw` stored as `sample_type`."""

    def create_tensor(
        rank: int, dtype: type = np.float64, doc: str | None = None
    ) -> tfds.features.Tensor:
        return tfds.features.Tensor(shape=(None,) * rank, dtype=dtype, encoding="bytes", doc=doc)

    return tfds.features.FeaturesDict(
        {
            "raw": create_tensor(4, sample_type, "(transmit, channel, sample, RF or I and Q)"),
            "geometry": {
                "element_x_m": create_tensor(1),
                "channel_element": create_tensor(2, np.int32, "(transmit, channel); -1 is unused"),
                **{name: create_tensor(1) for name in WAVE_FIELDS},
                **{name: create_tensor(0) for name in (*PROBE_SCALARS, *SCALARS, *LENS_SCALARS)},
                **{
                    name: create_tensor(2, doc="(transmit, element); (1, 1) for the ideal wave's")
                    for name in ELEMENT_FIELDS
                },
                "bandwidth_hz": create_tensor(0, doc="Of the pass band; 0 for the default"),
            },
            "target": create_tensor(2, np.float32, "(depth, line): the target's linear envelope"),
            "grid": {field.name: create_tensor(1) for field in dataclasses.fields(Grid)},
            **{name: tfds.features.Text() for name in LABELS},
            "frame": np.int64,
        }
    )


def encode_example(example: Example, frame_id: FrameId, sample_type: type) -> dict[str, Any]:
    raw, acquisition = example.raw, example.acquisition
    components = [raw.real, raw.imag] if acquisition.is_iq else [raw]
    return {
        "raw": np.stack(components, axis=-1).astype(sample_type, copy=False),
        "geometry": {
            **encode_geometry(acquisition),
            **encode_hardware(acquisition),
            "bandwidth_hz": np.array(acquisition.bandwidth_hz or 0, np.float64),
        },
        "target": example.target,
        "grid": dataclasses.asdict(example.grid),
        **frame_id.model_dump(include={*LABELS, "frame"}),
    }


def encode_geometry(acquisition: Acquisition) -> dict[str, np.ndarray]:
    """Return the arrays that every dataset has. Fingerprints depend on their order."""
    return {
        **_encode_attributes(acquisition.probe, ("element_x_m", *PROBE_SCALARS)),
        "channel_element": acquisition.channel_element.astype(np.int32),
        **_encode_attributes(acquisition.transmits, WAVE_FIELDS),
        **_encode_attributes(acquisition, SCALARS),
    }


def encode_hardware(acquisition: Acquisition) -> dict[str, np.ndarray]:
    """Return the lens and the stored firing, which a dataset may lack."""
    firing = {name: getattr(acquisition.transmits, name) for name in ELEMENT_FIELDS}
    return {
        **_encode_attributes(acquisition.probe, LENS_SCALARS),
        **{name: np.zeros((1, 1)) if array is None else array for name, array in firing.items()},
    }


def decode_example(record: Mapping[str, Any]) -> Example:
    raw = record["raw"]
    geometry = {
        name: array if array.ndim else array.item()
        for name, array in record["geometry"].items()
        if name not in ELEMENT_FIELDS or array.size > 1
    }

    def select_fields(*names: str) -> dict[str, Any]:
        return {name: geometry[name] for name in names if name in geometry}

    acquisition = Acquisition(
        probe=Probe(**select_fields("element_x_m", *PROBE_SCALARS, *LENS_SCALARS)),
        transmits=Transmits(**select_fields(*WAVE_FIELDS, *ELEMENT_FIELDS)),
        n_samples=raw.shape[2],
        bandwidth_hz=geometry.get("bandwidth_hz") or None,
        **select_fields("channel_element", *SCALARS),
    )
    raw = raw.view(np.complex64) if acquisition.is_iq else raw
    return Example(raw[..., 0], acquisition, Grid(**record["grid"]), record["target"])


def _encode_attributes(owner: object, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {name: np.asarray(getattr(owner, name), np.float64) for name in names}
