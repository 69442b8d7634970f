"""Run this module on a run's directory to make its checkpoint a shipped model."""

from pathlib import Path
from typing import Literal

import cyclopts

from deepformer_jax.acquisition.default_grid import GridConfig
from deepformer_jax.core.recipe import DYNAMIC_RANGE_DB
from deepformer_jax.models import shipped
from deepformer_jax.models.model import Model
from deepformer_jax.models.storage import weights
from deepformer_jax.training.run import Run


def package_weights(
    directory: Path, name: Literal["declutter", "builtin"], /, *, latest: bool = False
) -> None:
    """Replace the packaged weights. The metadata contains no data path and no frame identifier.

    Args:
        latest: Take the last checkpoint, and not the one with the best validation SSIM.
    """
    run = Run(directory)
    description = run.read_description()
    data = description.config["data"]
    if data["path"] or not data["cohort"]["varied"]:
        raise SystemExit(
            f"data.cohort.varied is {data['cohort']['varied']} and data.path is {data['path']}; "
            "packaging requires a varied cohort and no data.path"
        )
    model, step = run.load_model(latest=latest)
    # Training fixes the grid size and the dynamic range; reconstruction uses the defaults.
    recipe = model.spec.recipe.model_copy(
        update={"grid": GridConfig(), "dynamic_range_db": DYNAMIC_RANGE_DB}
    ).resolve()
    weights.write_weights(
        shipped.get_path(name),
        Model(
            model.architecture, model.spec.model_copy(update={"recipe": recipe}), model.variables
        ),
        {
            "config": {**description.config, "data": {**data, "cache_dir": None}},
            "history": [entry.model_dump() for entry in run.read_history()],
            "step": step,
            "versions": description.versions,
        },
    )


if __name__ == "__main__":
    cyclopts.run(package_weights)
