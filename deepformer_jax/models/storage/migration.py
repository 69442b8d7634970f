"""The settings in a `run.json` of format 1."""

from typing import Any


def migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Convert a format 1 description to format 2, modifying the nested values of `stored`.

    In format 1, the `regular` pattern counted unfocused transmits from the leftmost, and
    QuickNAT had zero-filled features and never froze its statistics.
    """
    config, model = stored["config"], stored["model"]
    if config["model"]["network"] == "quicknat":
        config["model"]["features"] = model["config"]["features"] = "zero-filled"
        config["train"]["frozen_fraction"] = 0.0
    subsamplings = [scan["subsampling"] for scan in model["geometries"] if scan["compounded"]]
    if any(subsampling["keep_every"] > 1 for subsampling in subsamplings):
        subsamplings += [config["subsampling"], model["subsampling"]]
        for subsampling in (*subsamplings, *config["train"]["further_subsamplings"]):
            if subsampling["pattern"] == "regular" and subsampling["keep_every"] > 1:
                subsampling["pattern"] = "leftmost"
    return {**stored, "format_version": 2}


def keep_migrated_settings(requested: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Give the `requested` config, in place, what `migrate_format_1` gave the `stored` one."""
    if stored["model"].get("features") == "zero-filled":
        requested["model"]["features"] = "zero-filled"
        if stored["train"].get("frozen_fraction") == 0:
            requested["train"]["frozen_fraction"] = 0.0
    for requested_subsampling, stored_subsampling in zip(
        (requested["subsampling"], *requested["train"]["further_subsamplings"]),
        (stored["subsampling"], *stored["train"]["further_subsamplings"]),
        strict=False,
    ):
        patterns = requested_subsampling["pattern"], stored_subsampling["pattern"]
        if patterns == ("regular", "leftmost"):
            requested_subsampling["pattern"] = "leftmost"
    return requested
