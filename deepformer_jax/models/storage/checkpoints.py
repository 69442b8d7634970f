"""Orbax checkpoints that are written atomically and verified by checksum."""

import contextlib
import logging
import math
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError, add_error_context
from deepformer_jax._utils.settings import Settings
from deepformer_jax._utils.temporary_directories import TEMPORARY_PREFIX, remove_all_directories

RETAINED_LATEST_COUNT = 2
"""The number of most recent checkpoints to retain, so that a corrupt one has a fallback."""
RECORD_FILE, CHECKSUMS_FILE = "record.json", "SHA256SUMS"

logger = logging.getLogger(__name__)


class Validation(Settings):
    """One entry of `history.json`."""

    step: int
    loss: float
    """The mean training loss since the entry before. At step 0, the loss of the first batch."""
    ssim: float
    psnr: float


class Record(Settings):
    """The validation history and training losses up to a checkpoint's step."""

    step: int = 0
    history: tuple[Validation, ...] = ()
    losses: tuple[float, ...] = ()
    """The training loss of each step since the last validation."""

    @property
    def ssim(self) -> float:
        return self.history[-1].ssim if self.history and not self.losses else -math.inf


class Checkpoints:
    """A run's checkpoints. Arrays are unsharded, so any device count can restore them."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def list_steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.directory.glob("*") if path.name.isdecimal())

    def read_valid_records(self) -> list[Record]:
        """Return the records of valid checkpoints in step order, and log the corrupt ones.

        Raises:
            InputError: There are checkpoints, and all are corrupt.
        """
        records = self._scan_records()
        if records and not any(records.values()):
            raise InputError(
                f"{self.directory}: all checkpoints are corrupt; delete the directory to restart"
            )
        for step in (step for step, record in records.items() if record is None):
            logger.warning("%s fails its checksums, so it is skipped", self.directory / str(step))
        return [record for record in records.values() if record]

    def restore_state(self, step: int, shapes: Any) -> Any:
        """Restore the `State` at `step` as NumPy arrays. No other process may be training."""
        with add_error_context(directory := self.directory / str(step)):
            variables = _restore_tree(directory / "variables", shapes.variables)
            optimiser = _restore_tree(directory / "optimiser", shapes.optimiser)
        return shapes._replace(step=jax.numpy.int32(step), variables=variables, optimiser=optimiser)

    def restore_variables(self, shapes: Any, *, latest: bool) -> tuple[Any, int]:
        """Return the latest or else the best variables, and their step. Safe during training."""
        while records := self.read_valid_records():
            step = max(r.step for r in records) if latest else select_best_record(records).step
            directory = self.directory / str(step)
            # Training may delete `directory` at any time. Copying is much faster than restoring,
            # and fails cleanly. Deletion starts with a rename, so what still exists was complete.
            with tempfile.TemporaryDirectory() as temporary_directory:
                snapshot = Path(temporary_directory, "variables")
                try:
                    shutil.copytree(directory / "variables", snapshot)
                except OSError:
                    if directory.exists():
                        raise
                if directory.exists():
                    with add_error_context(directory):
                        return _restore_tree(snapshot, shapes), step
        raise InputError(f"{self.directory.parent}: the run has no checkpoint; train it first")

    def save(self, state: Any, record: Record) -> None:
        """Save a checkpoint, then delete all but the latest and the best. Rename corrupt ones.

        Args:
            state: The training `State` in host memory, as from `jax.device_get`.
            record: Its `step` names the checkpoint.
        """
        destination, records = self.directory / str(record.step), []
        for step, earlier_record in self._scan_records().items():
            if earlier_record:
                records.append(earlier_record)
                continue
            quarantine_directory = tempfile.mkdtemp(prefix=f"damaged-{step}-", dir=self.directory)
            (self.directory / str(step)).replace(quarantine_directory)
            logger.warning(
                "Moved the corrupt checkpoint of step %d to %s", step, quarantine_directory
            )
        # TensorStore raises ValueError on I/O errors.
        with (
            files.translate_write_errors(destination, ValueError),
            files.write_atomically(destination) as temporary_path,
            _create_checkpointer() as checkpointer,
        ):
            # On a full disk Orbax's threads print tracebacks that no caller can catch.
            with tempfile.TemporaryFile(dir=temporary_path.parent) as probe_file:
                probe_file.write(bytes(2**20 + sum(leaf.nbytes for leaf in jax.tree.leaves(state))))
            for name in ("variables", "optimiser"):
                tree = {name: getattr(state, name)}
                checkpointer.save((temporary_path / name).resolve(), ocp.args.StandardSave(tree))
            (temporary_path / RECORD_FILE).write_text(record.model_dump_json())
            # The record comes last, so that a truncated list is detected.
            paths = sorted(
                files.list_files(temporary_path), key=lambda path: path.name == RECORD_FILE
            )
            (temporary_path / CHECKSUMS_FILE).write_bytes(_list_checksums(temporary_path, paths))
        records.append(record)
        retained_steps = {
            retained_record.step
            for retained_record in (*records[-RETAINED_LATEST_COUNT:], select_best_record(records))
        }
        for step in set(self.list_steps()) - retained_steps:
            # Rename before deleting, so that SIGKILL cannot leave a partial checkpoint.
            (self.directory / str(step)).rename(self.directory / f"{TEMPORARY_PREFIX}{step}")
        remove_all_directories(self.directory)

    def _scan_records(self) -> dict[int, Record | None]:
        """Return each step's record, or None if corrupt, for one consistent directory listing."""
        records: dict[int, Record | None] = {}
        # A concurrent training adds and deletes checkpoints while they are being read.
        while unread_steps := set(steps := self.list_steps()) - set(records):
            records |= {step: self._read_record(step) for step in unread_steps}
        return {step: records[step] for step in steps}

    def _read_record(self, step: int) -> Record | None:
        directory = self.directory / str(step)
        with contextlib.suppress(FileNotFoundError):
            listing = (directory / CHECKSUMS_FILE).read_bytes()
            expected = set(listing.splitlines())
            # Unlisted files, such as .DS_Store, are ignored.
            actual = set(_list_checksums(directory, files.list_files(directory)).splitlines())
            if listing.endswith(f"{RECORD_FILE}\n".encode()) and expected <= actual:
                return Record.model_validate_json((directory / RECORD_FILE).read_bytes())
        return None


def select_best_record(records: Iterable[Record]) -> Record:
    """Return the record with the highest validation SSIM, or the latest if none is validated."""
    return max(records, key=lambda record: (record.ssim, record.step))


def _list_checksums(directory: Path, paths: Iterable[Path]) -> bytes:
    """Return the checksums of `paths` in the format of `sha256sum --check`."""
    return "".join(
        f"{files.compute_checksum(path)}  {path.relative_to(directory).as_posix()}\n"
        for path in paths
    ).encode()


def _restore_tree(path: Path, shapes: Any) -> Any:
    """Restore NumPy arrays that match `shapes`, a pytree of `jax.ShapeDtypeStruct`."""
    mismatch = f"the arrays in {path.name}/ do not match the model in run.json"
    try:
        with _create_checkpointer() as checkpointer:
            arguments = ocp.args.StandardRestore({path.name: shapes})
            tree = checkpointer.restore(path.resolve(), arguments)[path.name]
    except ValueError as error:
        raise InputError(f"{mismatch} ({str(error).splitlines()[0].rstrip(':')})") from error
    # Orbax checks shapes only for targets with a sharding, and then prints a traceback per array.
    for (keys, actual), expected in zip(
        jax.tree.leaves_with_path(tree), jax.tree.leaves(shapes), strict=True
    ):
        if actual.shape != expected.shape:
            name = jax.tree_util.keystr(keys, simple=True, separator="/")
            raise InputError(f"{mismatch} ({name} has shape {actual.shape}, not {expected.shape})")
    return tree


def _create_checkpointer() -> ocp.Checkpointer:
    process_index = jax.process_index()
    single_process_options = ocp.options.MultiprocessingOptions(
        primary_host=process_index, active_processes={process_index}
    )
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=single_process_options)
    return ocp.Checkpointer(handler, multiprocessing_options=single_process_options)
