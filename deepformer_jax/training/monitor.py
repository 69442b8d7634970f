"""TensorBoard logging, validation and checkpointing during training."""

import contextlib
import logging
import time

import jax
import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from deepformer_jax._utils import files
from deepformer_jax._utils.errors import InputError
from deepformer_jax._utils.progress import Progress
from deepformer_jax.core.similarity import compute_similarity
from deepformer_jax.datasets.batches import Pairs
from deepformer_jax.models.model import Model
from deepformer_jax.models.storage.checkpoints import Record, Validation
from deepformer_jax.training.run import Run
from deepformer_jax.training.step import State, TrainingSetup

logger = logging.getLogger(__name__)


class Monitor:
    """Logs, validates and saves a training run. Only process 0 has one."""

    def __init__(
        self,
        run: Run,
        setup: TrainingSetup,
        validation_pairs: Pairs,
        initial_record: Record,
        progress: Progress,
    ) -> None:
        self._run, self._setup, self.progress = run, setup, progress
        self._pretrained_state: State | None = None
        self._pairs = [validation_pairs[index] for index in range(len(validation_pairs))]
        self._step, self._history = initial_record.step, initial_record.history
        self._losses = list(initial_record.losses)
        self._saved_step = initial_record.step
        self.data_wait_s, self._interval_start_s = 0.0, time.perf_counter()
        # SummaryWriter writes in a background thread, which would hide a full-disk error.
        (run.directory / "tensorboard").mkdir(exist_ok=True)
        self._event_writer = EventsWriter(str(run.directory / "tensorboard/events"))
        # SessionLog.START makes TensorBoard discard events logged after the last checkpoint.
        self._write_event(initial_record.step + 1, session_log=SessionLog(status=SessionLog.START))

    def add_pretrained_candidate(self, state: State) -> None:
        """Make `state`, at step 0, a candidate for the best checkpoint.

        It is validated and saved with the first checkpoint. By then its loss is known, and a job
        that fails earlier leaves no checkpoint to block a retry with other settings.
        """
        self._pretrained_state = jax.tree.map(np.array, state)  # a copy: the step donates `state`

    def record_losses(self, losses: list[float]) -> None:
        """Log the `losses` of the steps since the previous call."""
        self._step += len(losses)
        self._losses += losses
        self._require_finite(losses)
        if losses:
            self._write_event(self._step, summary=summary.scalar("train/loss", np.mean(losses)))

    def save_checkpoint(self, state: State, *, validate: bool) -> None:
        """Write a checkpoint of the current step, validating it first if `validate` is true."""
        if self._step == self._saved_step:
            return
        wait_fraction = self.data_wait_s / (time.perf_counter() - self._interval_start_s)
        state = jax.device_get(state)
        # A finite loss can still have had an infinite gradient.
        self._require_finite(*jax.tree.leaves(state))
        if self._pretrained_state is not None:
            self._validate_state(self._pretrained_state, 0, self._losses[0])
            self._run.checkpoints.save(self._pretrained_state, Record(history=self._history))
            self._pretrained_state = None
        if validate:
            self._write_event(self._step, summary=summary.scalar("train/waiting", wait_fraction))
            self._validate_state(state, self._step, float(np.mean(self._losses)))
            self._losses = []
        record = Record(step=self._step, history=self._history, losses=tuple(self._losses))
        self._run.checkpoints.save(state, record)
        self._run.write_history(record)
        self._saved_step = self._step
        self.data_wait_s, self._interval_start_s = 0.0, time.perf_counter()

    def warn_if_unimproved(self) -> None:
        """Log a warning if step 0 has a higher validation SSIM than every later step."""
        best_entry = max(self._history, key=lambda entry: (entry.ssim, entry.step))
        if best_entry.step == 0:
            logger.warning(
                "No step improved on the validation SSIM of train.start_from (%.3f), "
                "so the run uses its weights unchanged",
                best_entry.ssim,
            )

    def _validate_state(self, state: State, step: int, loss: float) -> None:
        model = Model(self._setup.architecture, self._setup.spec, jax.device_put(state.variables))
        targets = [pair.bmode for pair in self._pairs]
        images = [
            np.clip(model.predict_bmode(pair.features, pair.bmode.shape[1]), 0, 1)
            for pair in self._pairs
        ]
        ssim, psnr = np.mean(list(map(compute_similarity, images, targets)), axis=0).tolist()
        self._require_finite([ssim, psnr])
        side_by_side = np.concatenate([images[0], targets[0]], axis=1)
        for entry in (
            summary.scalar("validation/ssim", ssim),
            summary.scalar("validation/psnr", psnr),
            summary.image("validation/model_and_target", side_by_side, dataformats="HW"),
        ):
            self._write_event(step, summary=entry)
        self._history += (Validation(step=step, loss=loss, ssim=ssim, psnr=psnr),)
        logger.info("Step %d: loss %.4f, validation SSIM %.3f", step, loss, ssim)

    def close(self) -> None:
        with contextlib.suppress(OSError):  # `_write_event` has already flushed or raised
            self._event_writer.close()

    def _write_event(self, step: int, **content: object) -> None:
        with files.translate_write_errors(self._run.directory / "tensorboard"):
            self._event_writer.write_event(Event(wall_time=time.time(), step=step, **content))
            self._event_writer.flush()

    def _require_finite(self, *arrays: np.ndarray | list[float]) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError(
                f"training diverged by step {self._step}; earlier checkpoints are intact. "
                "Start another run with a lower train.learning_rate"
            )
