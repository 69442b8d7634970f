"""`python -m tests.training.kill_at_random` kills a job 20 times and checks its final state.

SIGKILL is sent eight times during the dataset build and eight times during training, each at a
random delay after the first write, and four times during startup and restore.
It is too slow for the test suite, which sends SIGKILL twice.
"""

import logging
import os
import tempfile
import time
from pathlib import Path

import numpy as np

from deepformer_jax.training.run import Run
from tests.training.processes import assert_final_states_equal, start_training, wait_for_exit

OVERRIDES = ("data.cohort.subjects=600", "train.steps=300", "train.validate_every=5")
SHARD_GLOB, CHECKPOINT_GLOB = (
    "killed_data/*/*/finished_shards/*.array_record-*",
    "killed/checkpoints/[0-9]*",
)


def main(root):
    def start_job(name):
        return start_training(
            root / name, "--set", *OVERRIDES, f"data.cache_dir={root / name}_data"
        )

    wait_for_exit(start_job("uninterrupted"))
    rng, run = np.random.default_rng(0), Run(root / "killed")
    for pattern in [SHARD_GLOB] * 8 + [CHECKPOINT_GLOB, CHECKPOINT_GLOB, None] * 4:
        existing_paths, process = pattern and set(root.glob(pattern)), start_job("killed")
        while pattern and set(root.glob(pattern)) <= existing_paths:
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.01)
        time.sleep(rng.uniform(0, 0.7 if pattern else 8))
        process.kill()
        wait_for_exit(process, -9)
        shard_count, temporary_count = (
            len(list(root.glob(p))) for p in (SHARD_GLOB, "**/.writing-*")
        )
        step = run.read_latest_record().step
        logging.warning(
            "Killed: %d shards, step %d, %d temporary files", shard_count, step, temporary_count
        )
    wait_for_exit(start_job("killed"))
    assert_final_states_equal(run, Run(root / "uninterrupted"))
    logging.warning("The weights, the optimiser and the history are the same, bit for bit")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_path:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{temporary_path}/compiled"
        main(Path(temporary_path))
