import contextlib
import importlib
import json as json_module
import sys
from typing import Any, Literal, get_args

import cyclopts
import rich
import rich.table

from deepformer_jax._utils.allocator import keep_freed_memory

Name = Literal[
    "train_step",
    "train_step_small",
    "inference",
    "ms_ssim",
    "mv",
    "das",
    "rdas",
    "ensemble",
    "large",
    "realtime",
    "realtime_declutter",
    "gradient",
    "simulate",
    "autofocus",
]
IN_QUICKNAT = ("train_step", "train_step_small", "inference")


def main(name: Name | None = None, /, *, json: bool = False) -> None:
    """Time one benchmark, or all. A ratio is the peer's time over ours."""
    keep_freed_memory()  # for the peers too, since they run in this process
    with contextlib.redirect_stdout(sys.stderr):
        names = [name] if name else get_args(Name)
        rows = [result for selected in names for result in _run_benchmark(selected)]
    if json:
        print(json_module.dumps(rows, indent=1))
        return
    headings = ("Name", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Of the limit", "Work")
    table = rich.table.Table(*headings, box=None)
    for row in rows:
        numbers = (f"{row[key]:.3g}" for key in ("seconds", "peer_seconds", "ratio"))
        table.add_row(
            row["name"], row["peer"], *numbers, f"{row['share_of_limit']:.0%}", row["work"]
        )
    rich.print(table)


def _run_benchmark(name: str) -> list[dict[str, Any]]:
    """Each benchmark imports its own peers, so that one can run without the others'."""
    if name in IN_QUICKNAT:
        return getattr(importlib.import_module("benchmarks.quicknat"), f"measure_{name}")()
    return importlib.import_module(f"benchmarks.{name}").measure_rows()


if __name__ == "__main__":
    cyclopts.App(default_command=main, name="benchmarks", result_action="return_none")()
