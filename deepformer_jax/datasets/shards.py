"""Writing of dataset shards, each independently, in this process or on an Apache Beam worker."""

import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from array_record.python.array_record_module import ArrayRecordWriter

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.core.recipe import Recipe
from deepformer_jax.datasets import example
from deepformer_jax.datasets.permissions import restrict_to_owner
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import CleanTarget, Target, compute_target

Openers = Mapping[str, Callable[[], Recording]]
"""Functions that open a recording, keyed by its digest."""


class Shard(NamedTuple):
    path: Path
    frames: Sequence[FrameId]
    openers: Openers
    recipe: Recipe
    target: Target | CleanTarget
    sample_type: type


def write_shard(shard: Shard, on_example: Callable[[], None] = lambda: None) -> None:
    """Write `shard` atomically, calling `on_example` after each example."""
    features = example.create_features(shard.sample_type)
    with files.write_atomically(shard.path) as temporary_path:
        writer = ArrayRecordWriter(str(temporary_path), "group_size:1")
        for _, encoded in generate_examples(shard):
            record = features.serialize_example(encoded)
            with files.translate_write_errors(shard.path, RuntimeError):
                writer.write(record)
            on_example()
        with files.translate_write_errors(shard.path, RuntimeError):
            writer.close()
        restrict_to_owner([temporary_path])


def parse_beam_options(options: Sequence[str]) -> Any:
    """Convert strings such as `direct_num_workers=8` to Beam's `PipelineOptions`."""
    if not importlib.util.find_spec("apache_beam"):
        raise InputError("building on Apache Beam needs the beam extra")
    from apache_beam.options.pipeline_options import PipelineOptions

    return PipelineOptions([f"--{option}" for option in options])


def write_shards_on_beam(shards: Sequence[Shard], options: Any, runner: Any) -> None:
    """Write `shards` in one Beam stage.

    The TFDS pipeline has one stage per shard, and discards the shards of a failed build.
    """
    import apache_beam as beam

    configured_runner = (
        options and options.view_as(beam.options.pipeline_options.StandardOptions).runner
    )
    # Beam's default runner would download an executable.
    with beam.Pipeline(runner or configured_runner or "FnApiRunner", options) as pipeline:
        pipeline | beam.Create(shards).with_output_types(Any) | beam.Map(_write_shard_on_worker)


def _write_shard_on_worker(shard: Any) -> None:
    """Workers may share a GPU, and by default JAX reserves 75% of it at the first computation."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    write_shard(shard)


def generate_examples(shard: Shard) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the key and the encoded example of each frame in `shard`."""
    for digest, reopen in shard.openers.items():
        recording = reopen()
        with add_error_context(recording.name):
            grid = create_default_grid(recording.acquisition, shard.recipe.grid)
        for frame in (frame for frame in shard.frames if frame.digest == digest):
            raw = recording[frame.frame]
            with add_error_context(recording.name):
                target = compute_target(shard.target, recording, frame.frame, raw, grid)
            frame_example = example.Example(raw, recording.acquisition, grid, target)
            encoded = example.encode_example(frame_example, frame, shard.sample_type)
            yield f"{digest}/{frame.frame}", encoded
