import dataclasses
import shutil
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds

from deepformer_jax import (
    InputError,
    Recipe,
    Subsampling,
    build_dataset,
    open_recording,
    reconstruct,
)
from deepformer_jax.datasets import builder, targets
from deepformer_jax.datasets.builder import ChannelDataBuilder
from deepformer_jax.datasets.dataset import Dataset
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.sources import open_recorded_sources
from deepformer_jax.datasets.split import (
    FrameId,
    Independence,
    SplitConfig,
    classify_independence,
    list_frames,
    split_frames,
)
from tests.datasets.data_directories import create_data_directory, write_recording
from tests.formats.point_files import write_supra, write_uff, write_zea


@pytest.fixture
def data_directory(tmp_path):
    """Three subjects in three formats, plus unrelated files."""
    for name in ("data/Zoë 1/neck", "data/b", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    write_uff(tmp_path / "data/Zoë 1/neck/loop.uff", frames=3)
    write_zea(tmp_path / "data/b/scan.HDF5", iq=True)
    write_supra(tmp_path / "elsewhere", "scan.mock", False)
    (tmp_path / "data/c").symlink_to(tmp_path / "elsewhere")
    for unrelated_name in ("notes.txt", "b/labels.json", "b/._scan.HDF5"):
        (tmp_path / "data" / unrelated_name).write_text("{}")
    return tmp_path / "data"


def create_builder(data_directory, recipe=None, sources=None):
    sources = sources or open_recorded_sources(data_directory)
    splits = split_frames(list_frames(sources), SplitConfig())
    manifest = Manifest.from_sources(sources, splits, recipe or Recipe())
    return ChannelDataBuilder(sources, manifest, data_directory.parent / "built")


@pytest.mark.slow
@pytest.mark.optimized
def test_examples_contain_samples_targets_and_labels(data_directory):
    dataset = Dataset(create_builder(data_directory).build())
    labels = set()
    for split, frames in dataset.splits.items():
        records = tfds.builder_from_directory(dataset.directory).as_data_source(split)
        for index, frame in enumerate(frames):
            labels.add((records[index]["subject"].decode(), records[index]["anatomy"].decode()))
            recording = open_recording(data_directory / frame.recording)
            np.testing.assert_array_equal(
                dataset.read_example(split, index).raw, recording[frame.frame]
            )
            images = reconstruct(recording, method="mv", lines_per_transmit=1)
            np.testing.assert_allclose(
                dataset.read_target(split, index), images.envelope[frame.frame], atol=1e-2
            )
            peak = reconstruct(recording, method="das", lines_per_transmit=1).envelope.max()
            assert dataset.acquire_frame(
                split, index, Subsampling()
            ).reference_level == pytest.approx(peak)
    assert labels == {("Zoë 1", "neck"), ("b", "unlabelled"), ("c", "unlabelled")}


def test_fingerprint_depends_on_samples_and_recipe_but_not_path(data_directory):
    build_directory = create_builder(data_directory).data_dir
    assert (
        create_builder(shutil.copytree(data_directory, data_directory.parent / "moved")).data_dir
        == build_directory
    )
    assert create_builder(data_directory, Recipe(f_number=1.0)).data_dir != build_directory
    samples_path = data_directory / "c/scan_0.raw"
    samples_path.write_bytes(b"\x01" + samples_path.read_bytes()[1:])
    assert create_builder(data_directory).data_dir != build_directory


def test_interrupted_build_resumes_without_rereading_frames(data_directory, monkeypatch):
    monkeypatch.setattr(builder, "SHARD_FRAMES", 1)
    monkeypatch.setattr(targets, "_beamform_all_transmits", lambda *args: np.ones(args[-1].shape))
    reads = []

    def count_reads(source):
        def read_frame(index):
            if len(reads) == 4 and should_interrupt:
                raise KeyboardInterrupt
            reads.append((source.name, index))
            return source.recording.read_frame(index)

        return source._replace(
            recording=dataclasses.replace(source.recording, read_frame=read_frame)
        )

    sources = [count_reads(source) for source in open_recorded_sources(data_directory)]
    should_interrupt = True
    with pytest.raises(KeyboardInterrupt):
        create_builder(data_directory, sources=sources).build()
    should_interrupt = False
    dataset = Dataset(create_builder(data_directory, sources=sources).build())
    assert len(reads) == len(set(reads)) == 6
    assert all(
        dataset.read_target(split, len(frames) - 1).any()
        for split, frames in dataset.splits.items()
    )
    assert {path.name for path in dataset.directory.parent.iterdir()} <= {"1.0.0", "build.lock"}


def test_build_rejects_insufficient_disk_space(data_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match="needs up to"):
        create_builder(data_directory).build()


def test_duplicate_recording_across_subjects_is_rejected(data_directory):
    shutil.copy(data_directory / "b/scan.HDF5", data_directory / "Zoë 1/copy.h5")
    with pytest.raises(InputError, match="are the same recording"):
        open_recorded_sources(data_directory)


@pytest.mark.parametrize(
    ("test_path", "level"),
    [
        ("Zoë 1", Independence.SAME_SUBJECT),
        ("Zoë 1/neck", Independence.SAME_SUBJECT),
        ("Zoë 1/neck/loop.uff", Independence.SAME_SUBJECT),
        ("b", Independence.UNKNOWN_SUBJECT),
        ("b/scan.HDF5", Independence.UNKNOWN_SUBJECT),
        (".", Independence.NEW_SUBJECT),
    ],
)
def test_new_subject_requires_subject_label(data_directory, test_path, level):
    training_frame_ids = [
        FrameId(subject="Zoë 1", anatomy="neck", recording="other", digest="0", frame=0)
    ]
    frames = list_frames(open_recorded_sources(data_directory / test_path, {"Zoë 1"}))
    assert max(classify_independence(frames, training_frame_ids)) == level


def test_supra_sample_file_cannot_be_shared_between_recordings(data_directory):
    shutil.copy(data_directory / "c/scan.mock", data_directory / "c/scan_2.mock")
    (data_directory / "c/scan_2.raw").write_bytes(
        (data_directory / "c/scan_0.raw").read_bytes()[::-1]
    )
    sources = open_recorded_sources(data_directory / "c")
    assert [len(source.recording) for source in sources] == [2, 2]
    write_supra(data_directory / "c", "scan.json", True)
    with pytest.raises(InputError, match="are the same recording"):
        open_recorded_sources(data_directory)


@pytest.mark.slow
def test_reference_level_covers_recording_with_nearly_blank_first_frame(tmp_path):
    config = create_data_directory(tmp_path, "train/a", "val/b", "test/c")
    path = config.data.path / "test/c/scan_2.npy"
    samples = np.load(path)
    samples[0] //= 500
    write_recording(path, samples)
    dataset = build_dataset(config)
    blank, normal = (dataset.acquire_frame("test", index, Subsampling()) for index in range(2))
    pipeline = normal.pipeline
    blank_peak, normal_peak = (
        float(pipeline.measure_levels(pipeline.prepare_frame(acquired.frame)).reference)
        for acquired in (blank, normal)
    )
    assert blank_peak < 0.01 * normal_peak
    assert blank.reference_level == normal.reference_level == pytest.approx(normal_peak)
