"""The source recordings of a dataset, with their subject and anatomy labels."""

import functools
import hashlib
import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from deepformer_jax import formats
from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax._utils.files import compute_checksum
from deepformer_jax.acquisition import Recording
from deepformer_jax.acquisition.default_grid import create_default_grid
from deepformer_jax.datasets import layout
from deepformer_jax.datasets.identity import hash_samples, normalize_name
from deepformer_jax.imaging.adjustment import Adjustments, adjust
from deepformer_jax.simulation import cohort as simulation
from deepformer_jax.simulation.anatomy.phantom import Anatomy, Side, View

logger = logging.getLogger(__name__)


class Source(NamedTuple):
    recording: Recording
    name: str
    subject: str
    anatomy: str
    digest: str
    """Changes whenever the samples or their metadata do, and not when a file is moved."""
    reopen: Callable[[], Recording]
    """Reopens the recording. Unlike the recording, it can be pickled."""
    samples_digests: tuple[str, ...] = ()
    """`hash_samples` of each frame before any adjustment. Empty for a simulated recording."""
    split: str | None = None
    """Set if the data directory assigns the recording to a split."""


def create_simulated_sources(cohort: simulation.Cohort) -> list[Source]:
    # Defaults are excluded so that a new setting does not change the digests in stored runs.
    settings = cohort.model_dump_json(
        exclude={"subjects", "anatomies", "sides", "views"}, exclude_defaults=True
    )

    def create_source(subject: str, anatomy: Anatomy, side: Side, view: View) -> Source:
        reopen = functools.partial(simulation.simulate_sweep, cohort, subject, anatomy, side, view)
        recording = reopen()
        key = hash_text(f"{simulation.VERSION} {settings} {recording.name}")
        return Source(recording, recording.name, subject, anatomy, key, reopen)

    return [create_source(*scan) for scan in simulation.iterate_scans(cohort)]


def open_recorded_sources(
    path: Path, known_subjects: Collection[str] = (), adjustments: Adjustments | None = None
) -> list[Source]:
    """Open one file, or a directory laid out as [SPLIT/]SUBJECT/[ANATOMY/]recording.

    Files outside any SUBJECT directory may all be of one person, so they share `UNLABELLED`.
    If `path` is inside the directory of one of `known_subjects`, it is assigned to that subject.
    """
    sources = open_sources(path, adjustments)
    with add_error_context(path):
        return label_sources(sources, _find_subject_prefix(path, known_subjects))


def open_test_sources(
    path: Path, known_subjects: Collection[str], adjustments: Adjustments
) -> list[Source]:
    """Open the recordings in the test directory of `path`, or all of them if it has none."""
    if not (directories := layout.find_test_directories(path)):
        return open_recorded_sources(path, known_subjects, adjustments)
    logger.info("Reading only %s", ", ".join(map(str, directories)))
    files = [file for directory in directories for file in formats.find_recordings(directory)]
    sources = _open_files(files, path, adjustments)
    with add_error_context(path):
        return label_sources(sources)


def open_sources(path: Path, adjustments: Adjustments | None) -> list[Source]:
    """Open each recording, labelled with its first two directory names without validation."""
    if formats.is_collection(path):
        return _open_files(formats.find_recordings(path), path, adjustments)
    return _open_files([path], path.parent, adjustments)


def label_sources(sources: Sequence[Source], prefix: Sequence[str] = ()) -> list[Source]:
    """Assign splits, give each subject one spelling, and reject duplicate recordings.

    `prefix` holds the SUBJECT and ANATOMY directories that are above the sources' names.
    """
    has_splits = layout.has_split_layout([source.name for source in sources])
    spellings: dict[str, str] = {}

    def label_source(source: Source) -> Source:
        name = source.name if has_splits else "/".join([*prefix, source.name])
        directories = layout.get_directories(name)
        subject, anatomy = layout.get_subject_and_anatomy(directories[1 if has_splits else 0 :])
        return source._replace(
            name=name,
            subject=spellings.setdefault(normalize_name(subject), subject),
            anatomy=anatomy,
            split=layout.get_top_level_split(name) if has_splits else None,
        )

    labelled_sources = [label_source(source) for source in sources]
    _reject_duplicates(labelled_sources)
    return labelled_sources


def _find_subject_prefix(path: Path, known_subjects: Collection[str]) -> tuple[str, ...]:
    directory = path if formats.is_collection(path) else path.parent
    # Only SUBJECT and ANATOMY directories can be between the data root and `path`.
    names = Path(os.path.normpath(directory.absolute())).parts[-2:]
    if layout.implies_split_layout(names[-1]):
        return ()
    known_keys = set(map(normalize_name, known_subjects))
    for index, name in enumerate(names):
        if normalize_name(name) in known_keys and not layout.implies_split_layout(name):
            return names[index:]
    return ()


def _reject_duplicates(sources: Sequence[Source]) -> None:
    """Raise `InputError` for duplicates, and for frames shared across subjects or splits."""
    first_by_key: dict[object, Source] = {}
    for source in sources:
        keys: list[object] = [
            source.digest,
            *((file.resolve(), source.recording.part) for file in source.recording.files[1:]),
        ]
        if any(source.samples_digests):
            keys.append(source.samples_digests)
        for key in keys:
            if (first := first_by_key.setdefault(key, source)) is not source:
                raise InputError(
                    f"{first.name} and {source.name} are the same recording, "
                    "which could be both trained and tested on; remove one"
                )
        for key in filter(None, source.samples_digests):
            first = first_by_key.setdefault(key, source)
            if (first.split, first.subject) != (source.split, source.subject):
                raise InputError(
                    f"{first.name} and {source.name} have a frame in common, "
                    "which could be both trained and tested on; remove one"
                )


def hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _open_files(
    files: Sequence[Path], directory: Path, adjustments: Adjustments | None
) -> list[Source]:
    return [
        source
        for file in files
        for source in _open_parts(file, file.relative_to(directory), adjustments)
    ]


def _open_parts(
    file: Path, relative_path: Path, adjustments: Adjustments | None
) -> Iterator[Source]:
    """Yield a source for each part of `file`. The first has the digest of the file itself."""
    parts = _list_usable_parts(file)
    digest = hash_text(" ".join(map(compute_checksum, parts[0].files)))
    subject, anatomy = layout.get_subject_and_anatomy(relative_path.parent.parts)
    for unadjusted in parts:
        options, part = dict(adjustments or {}), unadjusted.part
        recording = adjust(unadjusted, **options)
        if options.get("sound_speed_m_s") == "auto":
            options["sound_speed_m_s"] = recording.acquisition.sound_speed_m_s
        yield Source(
            recording=recording,
            name=relative_path.as_posix() + f"#{part.replace('/', '-')}" * bool(part),
            subject=subject,
            anatomy=anatomy,
            digest=digest if unadjusted is parts[0] else hash_text(f"{digest} {part}"),
            reopen=functools.partial(_open_adjusted, file.absolute(), part or None, options),
            samples_digests=tuple(map(hash_samples, unadjusted)),
        )


def _list_usable_parts(file: Path) -> list[Recording]:
    """Of several parts, skip with a warning those that make no image, such as an M-mode line."""
    parts, recordings = formats.open_parts(file), []
    for index, part in enumerate(parts):
        try:
            recording = formats.select_part(file, parts, index)
            if len(parts) > 1:
                with add_error_context(f"{file}: part {part.name}"):
                    create_default_grid(recording.acquisition)
            recordings.append(recording)
        except InputError as error:
            logger.warning("Skipping %s", error)
    if not recordings:
        raise InputError(f"{file}: none of the {len(parts)} parts can be imaged")
    return recordings


def _open_adjusted(file: Path, part: str | None, adjustments: dict[str, Any]) -> Recording:
    return adjust(formats.open_recording(file, part), **adjustments)
