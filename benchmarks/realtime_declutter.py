"""The work of `realtime`, with the declutter model."""

from benchmarks import realtime
from benchmarks.timing import Row


def measure_rows() -> list[Row]:
    return realtime.measure_rows("realtime_declutter", "declutter")
