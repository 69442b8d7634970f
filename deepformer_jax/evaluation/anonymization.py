"""Replacement of paths and user-supplied names with aliases, so that a report can be shared."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, get_args

from deepformer_jax.datasets.identity import UNLABELLED, normalize_name
from deepformer_jax.datasets.split import FrameId, get_subject_keys
from deepformer_jax.models import SHIPPED_NAMES
from deepformer_jax.simulation.anatomy.phantom import Anatomy

REDACTED = "redacted"
ANATOMICAL_TERMS = {
    *get_args(Anatomy),
    *("abdomen", "bladder", "breast", "cardiac", "heart", "kidney", "liver", "lung"),
    *("muscle", "neck", "phantom", "prostate", "spleen", "tendon"),
}
"""Any other directory name in the ANATOMY position could be a person's name."""

logger = logging.getLogger(__name__)


def anonymize_frames(frames: Sequence[FrameId]) -> list[FrameId]:
    """Number subjects, anatomies and recordings in order of appearance, and log the mapping."""
    aliases: dict[str, dict[str, str]] = {"subject": {}, "anatomy": {}, "recording": {}}

    def get_alias(label: str, name: str) -> str:
        if name not in aliases[label]:
            aliases[label][name] = f"{label}_{len(aliases[label])}"
            log_alias(aliases[label][name], name)
        return aliases[label][name]

    def anonymize_frame(frame: FrameId) -> FrameId:
        subject, anatomy = get_subject_keys(frame)[0], normalize_name(frame.anatomy)
        is_public = anatomy in {UNLABELLED, *ANATOMICAL_TERMS}
        labels = {
            "subject": subject if subject == UNLABELLED else get_alias("subject", subject),
            "anatomy": anatomy if is_public else get_alias("anatomy", anatomy),
            "recording": get_alias("recording", frame.recording),
        }
        return frame.model_copy(update=labels)

    return [anonymize_frame(frame) for frame in frames]


def log_alias(alias: str, name: object) -> None:
    logger.info("In the report, %s is %s", alias, name)


def redact_paths(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a run's stored config with each path replaced by `REDACTED`."""
    data, train = dict(config["data"]), dict(config["train"])
    for section, key in ((data, "path"), (data, "cache_dir"), (train, "start_from")):
        if section.get(key) not in (None, *SHIPPED_NAMES):
            section[key] = REDACTED
    return {**config, "data": data, "train": train}


def may_name_subject(config: Mapping[str, Any]) -> bool:
    """Return whether the run may have used recordings, so that its name may identify a subject."""
    return bool(config["data"]["path"]) or config["train"]["start_from"] not in (
        None,
        *SHIPPED_NAMES,
    )
