"""`python -m benchmarks.frame_rates` times live frames, from host memory and from the device."""

import json
import sys

import jax

import deepformer_jax as df
from benchmarks.timing import time_methods
from deepformer_jax._utils.allocator import keep_freed_memory
from deepformer_jax.acquisition.default_grid import GridConfig
from deepformer_jax.simulation.catalogue import simulate_named
from deepformer_jax.simulation.cohort import Cohort

RECIPE = df.Recipe(grid=GridConfig(stop_m=0.04, depths=512, lines_per_transmit=1))
MODEL_NAMES, METHOD_NAMES = ("builtin", "declutter"), ("mv", "rdas", "das")


def main(names: list[str]) -> None:
    keep_freed_memory()
    recording = simulate_named("carotid", Cohort(), 1)
    for name in names or (*MODEL_NAMES, *METHOD_NAMES):
        print(json.dumps({"name": name, **measure_frame_rates(recording, name)}), flush=True)


def measure_frame_rates(recording: df.Recording, name: str) -> dict[str, float]:
    """Return the frames per second of a model or method, from half the transmits."""
    choice = {"model": df.load_model(name)} if name in MODEL_NAMES else {"method": name}
    reconstructor = df.Reconstructor(recording, recipe=RECIPE, keep_every=2, **choice)
    on_host = recording[0]
    on_device = jax.device_put(on_host)
    calls = {"host": lambda: reconstructor(on_host), "device": lambda: reconstructor(on_device)}
    times = time_methods(calls, rounds=15)
    return {f"{source}_frames_per_s": round(1 / t.seconds, 1) for source, t in times.items()}


if __name__ == "__main__":
    main(sys.argv[1:])
