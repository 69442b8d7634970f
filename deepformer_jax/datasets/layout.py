"""Parsing of labels from paths of the form [SPLIT/]SUBJECT/[ANATOMY/]recording."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from deepformer_jax._utils.errors import InputError
from deepformer_jax.datasets.identity import UNLABELLED, normalize_name

SPLIT_BY_DIRECTORY = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


def get_split(directory_name: str) -> str | None:
    return SPLIT_BY_DIRECTORY.get(normalize_name(directory_name))


def implies_split_layout(directory_name: str) -> bool:
    """Return whether the name alone implies splits. `Val` does not: it is also a given name."""
    return get_split(directory_name) is not None and normalize_name(directory_name) != "val"


def get_directories(recording_name: str) -> tuple[str, ...]:
    return PurePosixPath(recording_name).parent.parts


def get_subject_and_anatomy(directories: Sequence[str]) -> tuple[str, str]:
    subject, anatomy, *_ = (*directories, UNLABELLED, UNLABELLED)
    return subject, anatomy


def get_top_level_split(recording_name: str) -> str | None:
    directories = get_directories(recording_name)
    return get_split(directories[0]) if directories else None


def has_split_layout(recording_names: Sequence[str]) -> bool:
    """Return whether the top-level directories are splits; raise `InputError` if only some are."""
    top_level_names = {
        directory for name in recording_names for directory in get_directories(name)[:1]
    }
    split_directories = sorted(filter(implies_split_layout, top_level_names))
    unassigned_names = [name for name in recording_names if get_top_level_split(name) is None]
    if split_directories and unassigned_names:
        raise InputError(
            f"{split_directories[0]}/ names a split, but {unassigned_names[0]} is outside train/, "
            f"val/ and test/; move it into one, or rename {split_directories[0]}/ if that is a "
            "subject"
        )
    return bool(split_directories)


def reject_nested_splits(recording_names: Sequence[str]) -> None:
    """Raise `InputError` for nested split directories, which would otherwise be ignored."""
    splits = {
        (directories[:depth], get_split(directories[depth]))
        for directories in map(get_directories, recording_names)
        for depth in range(1, len(directories))
    }
    for parents in sorted(parents for parents, split in splits if split == "train"):
        if {(parents, "test"), (parents, "validation")} & splits:
            raise InputError(
                f"{'/'.join(parents)}/ contains split directories, which must be at the top level; "
                "pass it as --data, or use the layout SPLIT/SUBJECT/[ANATOMY/]recording"
            )


def find_test_directories(root: Path) -> list[Path]:
    return [path for path in sorted(root.glob("*/")) if get_split(path.name) == "test"]
