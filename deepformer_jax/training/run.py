"""A run directory: its description, checkpoints and history."""

import contextlib
import importlib.metadata
import json
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import filelock

from deepformer_jax._utils import files, temporary_directories
from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.settings import Settings
from deepformer_jax.datasets.split import FrameId
from deepformer_jax.datasets.targets import Target
from deepformer_jax.models.registry import Network
from deepformer_jax.models.spec import ModelSpec
from deepformer_jax.models.storage.checkpoints import Record, Validation
from deepformer_jax.models.storage.run import FORMAT_VERSION, StoredRun

LIBRARIES = (
    "deepformer-jax",
    "jax",
    "flax",
    "optax",
    "orbax-checkpoint",
    "tensorflow-datasets",
    "numpy",
)


class Description(Settings):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    model: ModelSpec
    dataset_folder: Path
    dataset_fingerprint: str
    seen: list[FrameId]
    """The training and validation frames, including those of `train.start_from`."""
    versions: dict[str, str]


class Run(StoredRun):
    """A run's directory, with the Python objects that it was trained with and cannot store."""

    def __init__(
        self, directory: Path, network: Network | None = None, target: Target | None = None
    ) -> None:
        super().__init__(directory, network)
        self.target, self.name = target, directory.resolve().name
        self.spill_directory = directory / "aligned_frames"
        """The on-disk frame cache, which exists only during training."""
        self._history_file = directory / "history.json"

    @contextlib.contextmanager
    def acquire_lock(self) -> Generator[None]:
        """Hold the run's training lock, and delete the temporary files of a killed process."""
        self.require_own_files()
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.directory / "train.lock").acquire(timeout=0)
        except filelock.Timeout as error:
            raise InputError(f"{self.directory}: another process is training this run") from error
        with lock:
            temporary_directories.remove_abandoned_directories(self.directory)
            temporary_directories.remove_all_directories(self.checkpoints.directory)
            shutil.rmtree(self.spill_directory, ignore_errors=True)
            try:
                yield
            finally:
                shutil.rmtree(self.spill_directory, ignore_errors=True)

    def require_own_files(self) -> None:
        """Raise `InputError` if training would overwrite files that do not belong to a run.

        Training writes `run.json` first, so without a valid one the other paths are foreign.
        """
        advice = "choose a new --workdir"
        if self.description_file.exists():
            try:
                self.read_description()
                return
            except InputError as error:
                raise InputError(f"{error}; {advice}") from error
        for path in (self._history_file, self.checkpoints.directory, self.spill_directory):
            files.require_replaceable(
                path, _is_vacant, "is not part of a run", is_derived=True, advice=advice
            )

    def read_description(self) -> Description:
        return self.read_json(Description)

    def write_description(self, description: Description) -> None:
        files.write_text(self.description_file, description.model_dump_json(indent=1))

    def read_latest_record(self) -> Record:
        """Return the record of the last valid checkpoint, or an empty record for step 0."""
        return [Record(), *self.checkpoints.read_valid_records()][-1]

    def read_history(self) -> list[Validation]:
        return list(self.read_latest_record().history)

    def write_history(self, record: Record) -> None:
        """Write `history.json`, a human-readable copy. The checkpoints are authoritative."""
        entries = [entry.model_dump() for entry in record.history]
        files.write_text(self._history_file, json.dumps(entries, indent=1))


def _is_vacant(path: Path) -> bool:
    return not (any(path.iterdir()) if path.is_dir() else path.exists())


def get_library_versions() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in LIBRARIES}
