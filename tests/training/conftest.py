import pytest

import deepformer_jax as df
from tests.training.processes import TINY_CONFIG


@pytest.fixture(scope="session")
def uninterrupted_run(tmp_path_factory):
    return df.train_model(df.load_config(TINY_CONFIG), tmp_path_factory.mktemp("uninterrupted"))
