"""The names and axis order that `TorchQuickNAT` has for our variables."""

import numpy as np


def convert_to_torch_layout(variables):
    """Flax variables, or their gradients, under the PyTorch network's names."""
    params = variables["params"]
    named = {
        "output.weight": params["output"]["kernel"].T[..., None, None],
        "output.bias": params["output"]["bias"],
    }
    for block in params.keys() - {"output"}:
        prefix = block.replace("_", "s.")
        named[f"{prefix}.activation.weight"] = params[block]["slope"][None]
        for unit in range(3):
            convolution = f"{prefix}.convolutions.{unit}"
            named[f"{convolution}.weight"] = params[block][f"kernel_{unit}"].transpose(3, 2, 0, 1)
            named[f"{convolution}.bias"] = params[block][f"bias_{unit}"]
            parts = sorted(name for name in params[block] if name.startswith(f"norm_{unit}"))
            for collection, flax_name, torch_name in NORM_FIELDS:
                if collection in variables:
                    values = [variables[collection][block][part][flax_name] for part in parts]
                    named[f"{prefix}.norms.{unit}.{torch_name}"] = np.concatenate(values)
    return {name: np.array(value) for name, value in named.items()}


NORM_FIELDS = (
    ("params", "scale", "weight"),
    ("params", "bias", "bias"),
    ("batch_stats", "mean", "running_mean"),
    ("batch_stats", "var", "running_var"),
)
