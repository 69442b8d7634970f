"""The commands that build datasets, train and evaluate."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import rich.table
import rich.text
from cyclopts import Parameter

from deepformer_jax._utils.allocator import return_large_blocks
from deepformer_jax._utils.errors import InputError
from deepformer_jax.cli.console import ConfigName, Overrides, show_progress_bars

Data = Annotated[
    Path | None,
    Parameter(
        help="A recording, or a directory of SUBJECT/[ANATOMY/]recording, "
        "optionally inside train/, val/ and test/."
    ),
]


@Parameter(name="*", group="Several processes")
@dataclass
class DistributedOptions:
    """Options for multi-process training. Every process runs the same command.

    Args:
        cluster: The scheduler that started the processes, which supplies the other options.
        coordinator: The HOST:PORT on which process 0 listens, if there is no --cluster.
        processes: The number of processes.
        process: The index of this process, from 0.
    """

    cluster: Literal["slurm", "ompi"] | None = None
    coordinator: str | None = None
    processes: int | None = None
    process: int | None = None

    def initialize_distributed(self) -> None:
        import jax

        explicit_arguments = (self.coordinator, self.processes, self.process)
        if not self.cluster and None in explicit_arguments:
            raise InputError(
                "specify --cluster, or all of --coordinator, --processes and --process"
            )
        jax.config.update("jax_enable_preemption_service", False)  # it intercepts SIGTERM
        try:
            jax.distributed.initialize(
                *explicit_arguments,
                cluster_detection_method=self.cluster or "deactivate",
                coordinator_bind_address=self.coordinator,
                shutdown_timeout_seconds=30,
            )
        except ValueError as error:
            raise InputError(f"distributed initialization failed ({error})") from error
        if jax.process_index():  # only process 0 logs progress
            logging.getLogger("deepformer_jax").setLevel(logging.WARNING)


def train(
    *,
    config: ConfigName,
    workdir: Path | None = None,
    data: Data = None,
    overrides: Overrides = (),
    processes: DistributedOptions | None = None,
) -> None:
    """Train a model, on the simulated cohort unless there is --data. Run it again to resume.

    Args:
        workdir: The run directory. Default: runs/ and the config's name.
    """
    from deepformer_jax.workflows.config import load_config

    settings = load_config(config, overrides, data)
    if settings.train.crop is None and settings.train.batch_size > 1:  # gigabytes per step
        return_large_blocks()
    if processes:
        processes.initialize_distributed()
    from deepformer_jax.workflows.training import train_model

    with show_progress_bars() as progress:
        run = train_model(settings, workdir or Path("runs") / Path(config).stem, progress)
    print(f"Trained {run.directory}")


def build_dataset(
    *, config: ConfigName, data: Data = None, overrides: Overrides = (), beam: str | None = None
) -> None:
    """Build a config's TFDS dataset ahead of training, and print its directory.

    Args:
        beam: Build on Apache Beam with these comma-separated options, as direct_num_workers=8.
    """
    from deepformer_jax.workflows import dataset_building
    from deepformer_jax.workflows.config import load_config

    settings, options = load_config(config, overrides, data), beam.split(",") if beam else None
    with show_progress_bars() as progress:
        dataset = dataset_building.build_dataset(settings, progress, beam_options=options)
    print(dataset.directory)


def evaluate(
    *runs: str, data: Data = None, out: Path | None = None, baseline: tuple[str, ...] = ()
) -> None:
    """Score runs and classical methods on the same input, and write a report.

    Args:
        runs: One run directory, or several to compare. declutter and builtin are shipped.
        out: The report directory. Default: eval in the first run.
        baseline: An additional sub-sampling, such as keep_every=4,pattern=random.
    """
    from deepformer_jax.evaluation.tables import create_tables
    from deepformer_jax.workflows.config import load_config
    from deepformer_jax.workflows.evaluation import evaluate_runs, get_report_directory

    baselines = [
        load_config(
            None, [f"subsampling.{setting.strip()}" for setting in specification.split(",")]
        ).subsampling
        for specification in baseline
    ]
    with show_progress_bars() as progress:
        metrics = evaluate_runs(runs, data=data, out=out, baselines=baselines, progress=progress)
    title, _, header, rows = create_tables(metrics)[0]
    column_indices = [header.index(name) for name in ("Method", "Input", "SSIM", "PSNR (dB)")]
    table = rich.table.Table(*(header[column] for column in column_indices), box=None, title=title)
    for row in rows:
        table.add_row(*(rich.text.Text(row[column]) for column in column_indices))
    rich.print(table)
    print(f"Tested on {metrics['tested_on']}. The data is {metrics['data']}.")
    print(f"Report: {get_report_directory(runs, out) / 'report.html'}")
