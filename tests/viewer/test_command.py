import shlex
from pathlib import Path

from deepformer_jax.cli import app
from deepformer_jax.cli.comparison import ComparisonOptions
from deepformer_jax.cli.viewer import format_compare_command


def test_command_parses_to_the_initial_options_with_the_changes():
    kept = {"angles": (-5.0, 5.0), "time_offset": -1e-7, "overrides": ("recipe.f_number=1",)}
    initial = ComparisonOptions(method=("mv",), keep_every=2, depth_gain=1.0, **kept)
    changes = {"methods": None, "models": ["declutter"], "strength": 0, "keep_every": None}
    changes |= {"depth_gain_db_cm": None, "profiles": True, "regions": Path("$(a) 'b'.yaml")}
    command = format_compare_command(Path("my scan.uff"), initial, changes)
    arguments = app.parse_args(shlex.split(command)[1:], exit_on_error=False)[1].arguments
    assert arguments == {
        "file": Path("my scan.uff"),
        "out": Path("figure.pdf"),
        "model": ("declutter",),
        "regions": changes["regions"],
        "profiles": True,
        "imaging_options": ComparisonOptions(strength=0, **kept),
    }
