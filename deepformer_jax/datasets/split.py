"""Train, validation and test splits, and the independence of test frames from training."""

import enum
from collections.abc import Iterable, Sequence

from pydantic import Field

from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.datasets import layout
from deepformer_jax.datasets.identity import UNLABELLED, normalize_name
from deepformer_jax.datasets.sources import Source, hash_text

HELD_OUT_FRAME_FRACTIONS = {"test": 1 / 4, "validation": 1 / 8}
"""The fraction of trailing frames that is held out when there is only one subject."""


class SplitConfig(Settings):
    test_fraction: float = Field(5 / 19, gt=0, lt=1, description="Fraction of all subjects")
    validation_fraction: float = Field(
        1 / 7, gt=0, lt=1, description="Fraction of the non-test subjects"
    )
    seed: int = Field(0, ge=0)


class FrameId(Settings):
    subject: str
    anatomy: str
    recording: str
    digest: str
    frame: int
    samples_digest: str = ""
    """`hash_samples` of the frame. Empty for simulated or constant frames, and in older runs."""


Splits = dict[str, list[FrameId]]


class Independence(enum.IntEnum):
    """The degree to which a frame is independent of a model's training frames."""

    SAME_FRAME = 0
    SAME_RECORDING = 1
    SAME_SUBJECT = 2
    UNKNOWN_SUBJECT = 3
    NEW_SUBJECT = 4

    @property
    def description(self) -> str:
        return (
            "frames that were seen in training, so the scores show fit and not generalisation",
            "held-out frames of a recording whose other frames were used in training",
            "held-out recordings of a subject whose other recordings were used in training",
            "held-out recordings, whose subjects may have been trained on: not all are labelled",
            "held-out subjects",
        )[self]


def list_frames(sources: Iterable[Source]) -> list[FrameId]:
    return [
        FrameId(
            subject=source.subject,
            anatomy=source.anatomy,
            recording=source.name,
            digest=source.digest,
            frame=index,
            samples_digest=source.samples_digests[index] if source.samples_digests else "",
        )
        for source in sources
        for index in range(len(source.recording))
    ]


def split_sources(sources: Sequence[Source], config: SplitConfig) -> Splits:
    """Split by directory if there are split directories. Take any missing split from train."""
    layout.reject_nested_splits([source.name for source in sources])
    if not any(source.split for source in sources):
        return split_frames(list_frames(sources), config)
    first_by_subject: dict[str, Source] = {}
    for source in sources:
        first = first_by_subject.setdefault(source.subject, source)
        if first.split != source.split and normalize_name(source.subject) != UNLABELLED:
            raise InputError(
                f"subject {source.subject} is in two splits ({first.name} and {source.name}); "
                "move the subject's recordings into one"
            )
    train, validation, test = (
        list_frames(source for source in sources if source.split == split)
        for split in ("train", "validation", "test")
    )
    if not train:
        raise InputError("there are split directories, but no recordings in train/")
    return split_frames(train, config, validation=validation, test=test)


def split_frames(
    frames: Sequence[FrameId], config: SplitConfig, **held_out: list[FrameId]
) -> Splits:
    """Hold out whole subjects, or the last frames of a single subject, for each missing split.

    A single frame is in every split.
    """
    train = list(frames)
    for split, fraction in (
        ("test", config.test_fraction),
        ("validation", config.validation_fraction),
    ):
        if not held_out.get(split):
            train, held_out[split] = _hold_out_frames(
                train, fraction, HELD_OUT_FRAME_FRACTIONS[split], config.seed
            )
    return {"train": train, "validation": held_out["validation"], "test": held_out["test"]}


def split_for_testing(frames: Sequence[FrameId], training_frame_ids: Sequence[FrameId]) -> Splits:
    """Return the frames that are most independent of `training_frame_ids`."""
    levels = classify_independence(frames, training_frame_ids)
    max_level = max(levels)
    return {
        "test": [frame for frame, level in zip(frames, levels, strict=True) if level == max_level]
    }


def get_subject_keys(frame: FrameId) -> list[str]:
    """Return the candidate normalized names of the frame's subject, the most likely first.

    A stored run can have a split directory as its `subject`. The real one is then the next
    directory.
    """
    subject, directories = normalize_name(frame.subject), layout.get_directories(frame.recording)
    if directories[:1] != (frame.subject,) or not layout.get_split(subject):
        return [subject]
    nested = normalize_name(layout.get_subject_and_anatomy(directories[1:])[0])
    if layout.implies_split_layout(subject):
        return [nested]
    return [subject] if nested == UNLABELLED else [subject, nested]


def includes_test_directory(frames: Iterable[FrameId]) -> bool:
    return any(layout.get_top_level_split(frame.recording) == "test" for frame in frames)


def add_copies(training_frame_ids: Sequence[FrameId], frames: Iterable[FrameId]) -> list[FrameId]:
    """Return `training_frame_ids`, plus an entry for each copy of one of them in `frames`."""
    originals = {
        frame.samples_digest: frame for frame in training_frame_ids if frame.samples_digest
    }
    copies = [
        original.model_copy(update={"digest": frame.digest, "frame": frame.frame})
        for frame in frames
        if (original := originals.get(frame.samples_digest))
    ]
    return [*training_frame_ids, *copies]


def classify_independence(
    frames: Sequence[FrameId], training_frame_ids: Sequence[FrameId]
) -> list[Independence]:
    training_frame_ids = add_copies(training_frame_ids, frames)
    training_keys = {(frame.digest, frame.frame) for frame in training_frame_ids}
    recordings = {frame.digest for frame in training_frame_ids}
    subjects = {key for frame in training_frame_ids for key in get_subject_keys(frame)}

    def classify_frame(frame: FrameId) -> Independence:
        if (frame.digest, frame.frame) in training_keys:
            return Independence.SAME_FRAME
        if frame.digest in recordings:
            return Independence.SAME_RECORDING
        subject_keys = set(get_subject_keys(frame))
        if (subject_keys & subjects) - {UNLABELLED}:
            return Independence.SAME_SUBJECT
        if training_frame_ids and UNLABELLED in subjects | subject_keys:
            return Independence.UNKNOWN_SUBJECT
        return Independence.NEW_SUBJECT

    return [classify_frame(frame) for frame in frames]


def _hold_out_frames(
    frames: Sequence[FrameId], subject_fraction: float, frame_fraction: float, seed: int
) -> tuple[list[FrameId], list[FrameId]]:
    subjects = sorted(
        {frame.subject for frame in frames}, key=lambda subject: hash_text(f"{seed} {subject}")
    )
    if len(subjects) > 1:
        held_out_subjects = set(subjects[: _count_held_out(len(subjects), subject_fraction)])
        remaining = [frame for frame in frames if frame.subject not in held_out_subjects]
        return remaining, [frame for frame in frames if frame.subject in held_out_subjects]
    if len(frames) > 1:
        count = _count_held_out(len(frames), frame_fraction)
        return list(frames[:-count]), list(frames[-count:])
    return list(frames), list(frames)


def _count_held_out(total: int, fraction: float) -> int:
    return min(max(1, round(total * fraction)), total - 1)
