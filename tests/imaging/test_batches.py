"""Batches, against the same frames reconstructed one at a time."""

import contextlib
import dataclasses
import itertools
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.core.beamformers.classical import METHODS
from deepformer_jax.imaging import batches
from deepformer_jax.imaging.executors import execute_eagerly
from deepformer_jax.imaging.options import Options
from deepformer_jax.imaging.pipeline import create_pipeline
from deepformer_jax.models.architecture import ModuleArchitecture, NetworkInput
from deepformer_jax.models.declutter.features import FEATURE_COUNT, compute_line_features
from deepformer_jax.models.model import Model
from tests.support import (
    TINY,
    create_acquisition,
    create_recording,
    relative_error,
    select_accelerator_branches,
)

pytestmark = pytest.mark.slow

TOLERANCE = 5e-4
"""A float32 delay of 500 samples is rounded by 3e-5 samples, or 1e-4 rad, in either path."""


def create_compounded_scan():
    """Its transmits receive on different elements, so that the channels' coverage varies."""
    angle_rad = np.array([-0.1, 0.0, 0.2])
    scan = create_acquisition([0.0] * 3, focus_m=np.inf, angle_rad=angle_rad, n_samples=200)
    probe = dataclasses.replace(scan.probe, lens_thickness_m=0.5e-3)
    channel_element = np.arange(24) + np.array([[0], [4], [8]])
    return dataclasses.replace(scan, probe=probe, channel_element=channel_element)


@pytest.mark.parametrize(
    ("scan", "options", "uses_accelerator_branch"),
    [
        (create_compounded_scan(), {"apodization": "hann", "depth_gain_db_cm": 2.0}, True),
        (TINY.create_acquisition(), {"keep_every": 2}, False),
        (TINY.create_acquisition(), {"keep_every": 2, "method": "rdas"}, False),
        (create_compounded_scan(), {"method": "slsc"}, False),
    ],
    ids=["compounded", "focused", "rdas", "function"],
)
def test_batches_match_single_frames(scan, options, uses_accelerator_branch, monkeypatch):
    monkeypatch.setattr(type(METHODS[options.get("method", "das")]), "max_batch_size", 16)
    frames = np.random.default_rng(0).integers(-999, 999, (19, *scan.shape), np.int16)
    frames[:, :, 3] = frames[5, :, 9] = frames[17] = 0  # always, once, and a blank frame
    reconstructor = df.Reconstructor(create_recording(scan, frames), **options)
    assert batches.choose_batch_size(reconstructor.pipeline, len(frames)) == 10
    with select_accelerator_branches() if uses_accelerator_branch else contextlib.nullcontext():
        images = list(reconstructor.iterate_images())
    for frame, actual in zip(frames, images, strict=True):
        for values, expected in zip(actual, reconstructor(frame), strict=True):
            assert (
                values is expected is None
                or relative_error(values + 1e-9, expected + 1e-9) < TOLERANCE
            )


def create_model_frames():
    scan = TINY.model_copy(update={"elements": 16, "channels": 8}).create_acquisition()
    frames = np.random.default_rng(0).integers(-999, 999, (16, *scan.shape), np.int16)
    frames[:, :, 3] = 0
    return scan, frames


def load_tiny_model(name):
    """A user's module has the features and the batching of QuickNAT."""
    directory = Path(__file__).parents[1] / "stored/weights_1"
    if name != "module":
        return df.load_model(directory / f"{name}.safetensors")
    spec = load_tiny_model("beamspace").spec
    architecture = ModuleArchitecture(nn.Sequential((nn.Dense(1), lambda x: nn.sigmoid(x[..., 0]))))
    return Model(architecture, spec, architecture.initialize_variables(spec, jax.random.key(0)))


@pytest.mark.parametrize("name", ["module", "beamspace"])
def test_model_batches_match_single_frames(name, monkeypatch):
    """Noise needs no geometry that the models were trained for."""
    monkeypatch.setattr(Model, "check_support", lambda *_: None)
    scan, frames = create_model_frames()
    reconstructor = df.Reconstructor(
        create_recording(scan, frames),
        model=load_tiny_model(name),
        keep_every=2,
        lines_per_transmit=1,
    )
    assert batches.choose_batch_size(reconstructor.pipeline, len(frames)) == 16
    images = list(reconstructor.iterate_images())
    for frame, actual in zip(frames[::5], images[::5], strict=True):
        errors = jax.tree.map(relative_error, actual, reconstructor(frame))
        assert max(jax.tree.leaves(errors)) < TOLERANCE


def test_declutter_features_of_batch_match_single_frame():
    scan, frames = create_model_frames()
    options = Options(model=load_tiny_model("declutter"), keep_every=2, lines_per_transmit=1)
    pipeline = create_pipeline(scan, options)
    batch = pipeline.prepare_batch(frames)
    batch = dataclasses.replace(
        batch, channel_table=batch.channel_table[0], element_faults=batch.element_faults[0]
    )
    actual, expected = (
        compute_line_features(NetworkInput(pipeline.plan, data, 100.0, execute_eagerly))
        for data in (batch, pipeline.prepare_frame(frames[5]))
    )
    assert relative_error(actual[:, 5], expected) < TOLERANCE


def test_batch_size_allows_for_model_features():
    scan = TINY.create_acquisition()
    for line_count, is_batched in [(100, True), (1000, False)]:
        grid = df.Grid.from_axes(np.linspace(-1e-3, 1e-3, line_count), np.linspace(1e-3, 8e-3, 500))
        pipeline = create_pipeline(scan, Options(model="declutter", grid=grid))
        batch_size = batches.choose_batch_size(pipeline, 200)
        assert (batch_size > 1) == is_batched
        assert batch_size * 500 * line_count * FEATURE_COUNT * 4 <= 8 * batches.MAX_BATCH_VALUES


def test_batches_bound_memory_and_padding():
    def choose_batch_size(scan, frame_count, **options):
        return batches.choose_batch_size(create_pipeline(scan, Options(**options)), frame_count)

    for sample_count, frame_count in itertools.product([200, 2**13, 2**16], [1, 17, 200, 10**6]):
        scan = dataclasses.replace(create_compounded_scan(), n_samples=sample_count)
        size = choose_batch_size(scan, frame_count, depth_range_m=(0, 5e-3))
        batch_count = -(-frame_count // size)
        assert size == 1 or size * 2 * np.prod(scan.shape) <= 8 * batches.MAX_BATCH_VALUES
        assert size * batch_count - frame_count < batches.BATCH_MULTIPLE * batch_count
    assert choose_batch_size(create_compounded_scan(), 200) > 1
    assert choose_batch_size(create_compounded_scan(), 200, interpolate=True) == 1
