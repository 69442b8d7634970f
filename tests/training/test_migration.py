"""Reading `run.json` files of format 1."""

import json
from pathlib import Path

import pytest

from deepformer_jax.models.storage.migration import keep_migrated_settings
from deepformer_jax.training.run import Run
from deepformer_jax.workflows.config import Config

STORED_DESCRIPTION = Path(__file__).parents[1] / "stored/format_1/quicknat/run.json"


@pytest.mark.parametrize(
    ("geometry_changes", "expected_pattern"),
    [({"transmits": "plane-wave", "compounded": 4}, "leftmost"), ({}, "regular")],
    ids=["plane-wave", "focused"],
)
def test_regular_pattern_becomes_leftmost_only_for_unfocused_transmits(
    tmp_path, geometry_changes, expected_pattern
):
    stored = json.loads(STORED_DESCRIPTION.read_text())
    stored["model"]["geometries"][0] |= geometry_changes
    stored["config"]["train"]["further_subsamplings"] = [
        {**stored["config"]["subsampling"], "keep_every": keep_every} for keep_every in (4, 1)
    ]
    (tmp_path / "run.json").write_text(json.dumps(stored))

    description = Run(tmp_path).read_description()
    config, spec = description.config, description.model
    quarter, full = config["train"]["further_subsamplings"]
    assert spec.subsampling.pattern == spec.geometries[0].subsampling.pattern == expected_pattern
    assert config["subsampling"]["pattern"] == quarter["pattern"] == expected_pattern
    assert full["pattern"] == "regular"
    requested = Config(**stored["config"]).model_dump()
    assert Config(**keep_migrated_settings(requested, config)) == Config(**config)
