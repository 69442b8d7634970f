"""No subject or recording of a data directory is both trained and tested on."""

import logging
import unicodedata

import numpy as np
import pytest

import deepformer_jax as df
from deepformer_jax.datasets.manifest import Manifest
from deepformer_jax.datasets.sources import open_recorded_sources, open_sources, open_test_sources
from deepformer_jax.datasets.split import (
    Independence,
    classify_independence,
    list_frames,
    split_frames,
)
from deepformer_jax.workflows import training
from deepformer_jax.workflows.dataset_building import open_and_split_sources
from tests.datasets.data_directories import create_data_directory, write_recording


def get_subjects(config):
    splits = open_and_split_sources(config)[1]
    return [sorted({frame.subject for frame in frames}) for frames in splits.values()]


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [("train", "val", "test"), ("Training", "VALID", "Testing"), ("TRAIN", "validation", "test ")],
)
def test_split_directories_define_splits(tmp_path, train, validation, test):
    directories = f"{train}/a", f"{train}/b/neck", f"{validation}/c", f"{test}/d/liver"
    config = create_data_directory(tmp_path, *directories)
    assert get_subjects(config) == [["a", "b"], ["c"], ["d"]]
    for path in (config.data.path, config.data.path / test):
        sources = open_test_sources(path, {"a", test}, config.data.adjust)
        assert [(source.subject, source.anatomy) for source in sources] == [("d", "liver")]


@pytest.mark.parametrize(("directory", "split_index"), [("val", 1), ("test", 2)])
def test_missing_split_comes_from_train(tmp_path, directory, split_index):
    config = create_data_directory(tmp_path, "train/a", "train/b", f"{directory}/c")
    subjects = get_subjects(config)
    assert subjects.pop(split_index) == ["c"]
    assert sorted(subjects) == [["a"], ["b"]]


def test_split_directories_without_subjects_are_not_reported_as_held_out(tmp_path):
    splits = open_and_split_sources(create_data_directory(tmp_path, "train", "test"))[1]
    assert {frame.recording for frame in splits["test"]} == {"test/scan_1.npy"}
    assert (
        max(classify_independence(splits["test"], splits["train"])) == Independence.UNKNOWN_SUBJECT
    )


def test_val_without_other_split_directories_is_a_subject(tmp_path):
    config = create_data_directory(tmp_path, "Anna", "Bob", "Val")
    assert sorted(get_subjects(config)) == [["Anna"], ["Bob"], ["Val"]]


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (("train/Anna", "test/anna "), "is in two splits"),
        (("train/a", "val/a", "test/b"), "subject a is in two splits"),
        (("a", "b", "test/c"), "a/scan_0.npy is outside train/"),
        (("val/a", "test/b"), "no recordings in train/"),
        (("study/train/a", "study/test/b"), "study/ contains split directories"),
    ],
)
def test_ambiguous_layout_is_rejected(tmp_path, directories, message):
    with pytest.raises(df.InputError, match=message):
        get_subjects(create_data_directory(tmp_path, *directories))


@pytest.mark.parametrize(
    "spelling", ["zoë b", unicodedata.normalize("NFD", "Zoë B"), " Zoë\u00a0 B ", "Zoë B\u200b"]
)
def test_spelling_variants_map_to_one_subject(tmp_path, spelling):
    data = create_data_directory(tmp_path, "Zoë B", spelling).data.path
    assert len({source.subject for source in open_recorded_sources(data)}) == 1
    write_recording(tmp_path / "new" / spelling / "scan.npy")
    training_frame_ids = [
        list_frames(open_recorded_sources(data))[0].model_copy(update={"subject": "Zoë B"})
    ]
    for path in (tmp_path / "new", tmp_path / "new" / spelling):
        frames = list_frames(open_recorded_sources(path, {"Zoë B"}))
        assert max(classify_independence(frames, training_frame_ids)) == Independence.SAME_SUBJECT


@pytest.mark.parametrize(("start", "message"), [(0, "same recording"), (1, "frame in common")])
def test_copy_is_recognised_by_its_samples(tmp_path, start, message):
    samples = write_recording(tmp_path / "train/a/scan.npy")
    write_recording(tmp_path / "test/b/copy.npy", samples[start:].astype(np.float32), 0.0003)
    with pytest.raises(df.InputError, match=message):
        open_recorded_sources(tmp_path)
    original, copy = (
        list_frames(open_recorded_sources(tmp_path / name)) for name in ("train", "test")
    )
    expected = [Independence.SAME_RECORDING, Independence.SAME_FRAME]
    assert classify_independence(copy, original[1:]) == expected[start:]


def test_blank_frames_do_not_make_recordings_duplicates(tmp_path):
    for subject in "ab":
        samples = write_recording(tmp_path / subject / "scan.npy")
        samples[1] = 0
        write_recording(tmp_path / subject / "scan.npy", samples)
    assert len(open_recorded_sources(tmp_path)) == 2


def test_stored_run_keeps_its_splits_and_reports_the_leak(tmp_path, caplog, monkeypatch):
    """Format 1 runs exist whose subjects are the split directories."""
    config = create_data_directory(tmp_path, "train/a", "val/b", "test/a")
    sources = open_sources(config.data.path, None)
    splits = split_frames(list_frames(sources), config.data.split)
    fingerprint = Manifest.from_sources(sources, splits, config.recipe).fingerprint
    assert open_and_split_sources(config, fingerprint)[1] == splits
    test, train, _ = (list_frames([source]) for source in sources)
    assert max(classify_independence(test, train)) == Independence.SAME_SUBJECT

    monkeypatch.setattr(training, "logger", logging.getLogger(__name__))
    training._log_subjects({"train": test, "validation": train, "test": train})
    assert "train or validate on the test directory" in caplog.text
