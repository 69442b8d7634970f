"""Writers of bare arrays and their sidecars."""

import re
from pathlib import Path

import h5py
import numpy as np
import yaml

from tests.formats import matlab_files
from tests.support import CENTER_HZ, PITCH_M, SAMPLING_HZ

ANGLES = np.array([-0.2, 0.0, 0.15])
ARRAYS_DOC = (Path(__file__).parents[2] / "docs/recordings.md").read_text()
CONTAINERS = ["npy", "npz", "packed.npz", "h5", "6.mat", "7.mat", "7.3.mat"]


def write_container(directory, container, arrays):
    path = directory / f"scan.{container}"
    if container == "npy":
        np.save(path, arrays["rf"])
    elif container.endswith("npz"):
        (np.savez if container == "npz" else np.savez_compressed)(path, **arrays)
    elif container == "h5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        matlab_files.save_variables(path, arrays, container.removesuffix(".mat"))
    return path


def write_sidecar(path, **changes):
    metadata = {
        "array": None if path.suffix == ".npy" else "rf",
        "axes": ["transmit", "channel", "sample"],
        "sampling_frequency_hz": SAMPLING_HZ,
        "center_frequency_hz": CENTER_HZ,
        "probe": {"elements": 32, "pitch_m": PITCH_M},
        "transmits": {"kind": "plane-wave", "angle_rad": ANGLES.tolist()},
    }
    path.with_suffix(".yaml").write_text(yaml.safe_dump(metadata | changes))
    return path


def get_documented_sidecar(name):
    """Return the sidecar example for `name` from docs/recordings.md."""
    return re.search(rf"```yaml\n# {re.escape(name)}\n(.*?)```", ARRAYS_DOC, re.DOTALL)[1]
