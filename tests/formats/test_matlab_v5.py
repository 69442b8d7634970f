"""The level 5 MAT-file parser, against SciPy and on corrupt files."""

import struct
import zlib

import numpy as np
import pytest
import scipy.io

from deepformer_jax import InputError
from deepformer_jax.formats import common
from deepformer_jax.formats.containers import matlab_v5
from deepformer_jax.formats.containers.tree import Array, Group
from tests.formats import matlab_files
from tests.formats.bare_files import write_container, write_sidecar
from tests.support import capture_error

VARIABLES = {
    "rf": np.arange(6, dtype=np.int16).reshape(2, 3),
    "nested": [{"iq": np.array([1 + 2j]), "mode": "µs"}, {"iq": np.empty(0), "mode": (1.5, "a")}],
}


def read_tree(node):
    if isinstance(node, Group):
        return {name: read_tree(node.load(name)) for name in node.members}
    return node.read_all().tolist() if isinstance(node, Array) else node


@pytest.mark.parametrize("version", ["6", "7"])
def test_nested_variables_round_trip(tmp_path, version):
    path = matlab_files.save_variables(tmp_path / "a.mat", VARIABLES, version)
    assert read_tree(matlab_v5.open_tree(path)) == {
        "rf": [[0, 1, 2], [3, 4, 5]],
        "nested": {
            "1": {"iq": [[1 + 2j]], "mode": "µs"},
            "2": {"iq": None, "mode": {"1": [[1.5]], "2": "a"}},
        },
    }


def test_big_endian_file_matches_scipy(tmp_path):
    matrix = struct.pack(">8I", 6, 8, 10, 0, 5, 8, 2, 2) + struct.pack(">2H4s", 2, 1, b"rf")
    matrix += struct.pack(">2I4h", 3, 8, 1, -2, 300, 4)
    path = tmp_path / "a.mat"
    path.write_bytes(
        b"MATLAB".ljust(124) + b"\1\0MI" + struct.pack(">2I", 14, len(matrix)) + matrix
    )
    assert read_tree(matlab_v5.open_tree(path)) == {"rf": scipy.io.loadmat(path)["rf"].tolist()}


def test_unknown_data_type_gives_one_error_line(tmp_path, capsys):
    path = write_sidecar(
        write_container(tmp_path, "6.mat", {"rf": np.ones((3, 32, 8), np.float32)})
    )
    tag = struct.pack("<2I", 7, 3 * 32 * 8 * 4)
    path.write_bytes(path.read_bytes().replace(tag, b"\x47" + tag[1:]))
    assert capture_error(capsys, "inspect", path).endswith("unknown data type 71)")


@pytest.mark.parametrize("storage", ["uncompressed", "compressed", "valid checksum"])
def test_corrupt_file_raises_input_error_or_parses(tmp_path, storage):
    version = "7" if storage == "compressed" else "6"
    path = matlab_files.save_variables(tmp_path / "a.mat", {"all": VARIABLES}, version)
    original, expected = path.read_bytes(), read_tree(matlab_v5.open_tree(path))
    generator, error_count = np.random.default_rng(0), 0
    for trial in range(300):
        content = bytearray(original)
        for offset in generator.integers(128, len(content), generator.integers(1, 4)):
            content[offset] = generator.choice([0, 14, 255, generator.integers(256)])
        if storage == "valid checksum":
            stream = zlib.compress(content[128:])
            content[128:] = struct.pack("<2I", 15, len(stream)) + stream
        path = tmp_path / f"{trial}.mat"
        path.write_bytes(content)
        try:
            with common.translate_read_errors(path):
                actual = read_tree(matlab_v5.open_tree(path))
        except InputError:
            error_count += 1
        else:
            # Without a checksum, a changed value is undetectable. An unknown class is skipped.
            assert storage != "compressed" or actual in (expected, {}), trial
    assert error_count > 100
