import pytest

from deepformer_jax.datasets.split import (
    FrameId,
    Independence,
    SplitConfig,
    classify_independence,
    split_for_testing,
    split_frames,
)


def create_frame_ids(subject_count, recording_count, frame_count):
    return [
        FrameId(
            subject=f"s{subject}",
            anatomy="",
            recording=f"{subject}/{recording}",
            digest=f"{subject}/{recording}",
            frame=index,
        )
        for subject in range(subject_count)
        for recording in range(recording_count)
        for index in range(frame_count)
    ]


def get_subjects(split):
    return {frame.subject for frame in split}


def test_split_sizes_for_19_subjects_match_paper():
    splits = split_frames(create_frame_ids(19, 2, 3), SplitConfig())
    subject_counts = [len(get_subjects(splits[name])) for name in ("train", "validation", "test")]
    assert subject_counts == [12, 2, 5]
    reseeded_splits = split_frames(create_frame_ids(19, 2, 3), SplitConfig(seed=1))
    assert get_subjects(reseeded_splits["test"]) != get_subjects(splits["test"])


@pytest.mark.parametrize("subject_count", range(3, 12))
def test_splits_are_disjoint_for_three_or_more_subjects(subject_count):
    splits = split_frames(create_frame_ids(subject_count, 1, 2), SplitConfig())
    assert all(splits.values())
    assert sum(len(get_subjects(split)) for split in splits.values()) == subject_count
    assert sum(map(len, splits.values())) == 2 * subject_count


@pytest.mark.parametrize(
    ("shape", "sizes", "level"),
    [
        ((2, 1, 8), (7, 1, 8), Independence.NEW_SUBJECT),
        ((2, 1, 1), (1, 1, 1), Independence.NEW_SUBJECT),
        ((1, 4, 2), (5, 1, 2), Independence.SAME_SUBJECT),
        ((1, 1, 32), (21, 3, 8), Independence.SAME_RECORDING),
        ((1, 1, 2), (1, 1, 1), Independence.SAME_RECORDING),
        ((1, 1, 1), (1, 1, 1), Independence.SAME_FRAME),
    ],
)
def test_small_dataset_split_sizes_and_independence(shape, sizes, level):
    splits = split_frames(create_frame_ids(*shape), SplitConfig())
    assert tuple(len(splits[name]) for name in ("train", "validation", "test")) == sizes
    assert (
        min(classify_independence(splits["test"], splits["train"] + splits["validation"])) == level
    )


def test_renamed_recording_is_identified_by_digest():
    training_frame_ids = create_frame_ids(1, 1, 1)
    renamed = [
        training_frame_ids[0].model_copy(update={"subject": "someone else", "recording": "copy"})
    ]
    assert classify_independence(renamed, training_frame_ids) == [Independence.SAME_FRAME]


def test_split_for_testing_excludes_training_frames():
    frame_ids = create_frame_ids(1, 1, 8)
    assert split_for_testing(frame_ids, frame_ids[:6]) == {"test": frame_ids[6:]}
    assert split_for_testing(create_frame_ids(2, 1, 8), frame_ids[:6]) == {
        "test": create_frame_ids(2, 1, 8)[8:]
    }
