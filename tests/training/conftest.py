import signal

import pytest

import deepformer_jax as df
from tests.training.processes import TINY_CONFIG


@pytest.fixture(autouse=True)
def default_sigint_handler():
    """Restore KeyboardInterrupt, since a shell starts background jobs with SIGINT ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.fixture(scope="session")
def uninterrupted_run(tmp_path_factory):
    return df.train_model(df.load_config(TINY_CONFIG), tmp_path_factory.mktemp("uninterrupted"))
