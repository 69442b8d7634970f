import json
import logging
import os
import signal
import tempfile
from pathlib import Path

import jax
import pytest

from deepformer_jax._utils.allocator import keep_freed_memory

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Datasets go to a temporary directory, and a program is compiled once for all test runs."""
    keep_freed_memory()
    temporary_path = tempfile.TemporaryDirectory()
    config.add_cleanup(temporary_path.cleanup)
    # TFDS reads this when it is imported, which is before any fixture runs.
    os.environ["TFDS_DATA_DIR"] = f"{temporary_path.name}/datasets"
    # Subprocesses inherit these. Even one operation loads three times faster than it compiles.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(config.rootpath / ".jax_cache"))
    os.environ["MPLBACKEND"] = "agg"  # so that `show` opens no window
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def pytest_runtest_setup(item):
    """Without optimisation, XLA compiles twice as fast; DAS runs 3 and MV 14 times slower."""
    is_optimized = "data" in item.fixturenames or item.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not is_optimized)


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """Restore KeyboardInterrupt, since a shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="session")
def data():
    directory = os.environ.get("DEEPFORMER_TEST_DATA")
    if not directory:
        pytest.skip("DEEPFORMER_TEST_DATA names no directory of reference recordings")
    return Path(directory)


@pytest.fixture(scope="session")
def truth(data):
    return json.loads((data / "truth.json").read_text())


@pytest.fixture
def log(caplog, monkeypatch):
    """`caplog`, also after a command has stopped the package's logger from propagating."""
    monkeypatch.setattr(logging.getLogger("deepformer_jax"), "propagate", True)
    return caplog


@pytest.fixture(scope="session")
def zea(tmp_path_factory):
    """Another tool's readers, kept out of the home directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "jax")
        for name in ("KERAS_HOME", "ZEA_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name)))
        import zea.data.convert.picmus
        import zea.data.convert.verasonics
        import zea.ops

        return zea
