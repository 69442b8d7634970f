"""The time and memory that reading a container takes."""

import struct
import tracemalloc
import zlib
from unittest import mock

import h5py
import numpy as np
import pytest

from deepformer_jax import InputError, open_recording
from deepformer_jax.formats.containers import cache, matlab_v5, tree
from deepformer_jax.formats.draft import create_sidecar_draft
from tests.formats.bare_files import write_container, write_sidecar


@pytest.fixture
def decompress(monkeypatch):
    """A mock that is called whenever an array is decompressed."""
    calls = mock.Mock()
    for module, name in [(matlab_v5, "_read_variable"), (np.lib.format, "read_array")]:
        calls.attach_mock(mock.Mock(wraps=getattr(module, name)), name)
        monkeypatch.setattr(module, name, getattr(calls, name))
    return calls


@pytest.mark.parametrize("container", ["packed.npz", "7.mat"])
def test_separate_i_and_q_are_decompressed_once(tmp_path, container, decompress):
    real, imaginary = np.random.default_rng(0).integers(-99, 99, (2, 20, 3, 32, 8))
    path = write_container(tmp_path, container, {"I": real, "Q": imaginary})
    axes = ["frame", "transmit", "channel", "sample"]
    write_sidecar(path, array="I", imaginary_array="Q", axes=axes)
    np.testing.assert_array_equal(list(open_recording(path)), real + 1j * imaginary)
    assert len(decompress.mock_calls) == 2


@pytest.mark.parametrize("container", ["packed.npz", "7.mat"])
def test_arrays_of_each_transmit_are_decompressed_once(tmp_path, container, decompress):
    frames = np.random.default_rng(0).integers(-99, 99, (20, 3, 32, 8))
    path = write_container(tmp_path, container, {f"rf{i}": frames[:, i] for i in range(3)})
    write_sidecar(path, array="rf{transmit}", axes=["frame", "channel", "sample"])
    np.testing.assert_array_equal(list(open_recording(path)), frames)
    assert len(decompress.mock_calls) == 3


def test_cache_keeps_only_the_arrays_of_one_frame(tmp_path):
    arrays = {f"rf{index}": np.ones((3, 32, 16)) for index in range(9)}
    path = write_sidecar(write_container(tmp_path, "7.mat", arrays), array="rf{frame}")
    assert len(list(open_recording(path))) == 9
    assert len(cache._values) == 1


def encode_element(data_type, data):
    return struct.pack("<2I", data_type, len(data)) + data + bytes(-len(data) % 8)


def encode_matrix(array_class, shape, content, name=b""):
    header = encode_element(6, struct.pack("<2I", array_class, 0))
    header += encode_element(5, struct.pack(f"<{len(shape)}I", *shape)) + encode_element(1, name)
    return encode_element(14, header + content)


def write_cell(path, children):
    stream = zlib.compress(encode_matrix(1, (1, len(children)), b"".join(children), b"a"))
    path.write_bytes(
        b"MATLAB".ljust(124) + b"\0\1IM" + struct.pack("<2I", 15, len(stream)) + stream
    )
    return path


def test_empty_structs_exceed_the_total_limit_in_constant_memory(tmp_path):
    no_fields = encode_element(5, struct.pack("<I", 32)) + encode_element(1, b"")
    path = write_cell(tmp_path / "a.mat", [encode_matrix(2, (1, 2**22), no_fields)] * 8)
    tracemalloc.start()
    with pytest.raises(InputError, match=r"8388616 or more cells.*the limit is 8388608"):
        create_sidecar_draft(path)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2**22


def test_axis_count_is_limited(tmp_path):
    path = write_cell(tmp_path / "a.mat", [encode_matrix(1, (2**31,) * 1000, b"")])
    with pytest.raises(InputError, match="an array has 1000 axes"):
        create_sidecar_draft(path)


@pytest.mark.parametrize("container", ["7.mat", "7.3.mat"])
def test_element_limit_applies_to_the_total(tmp_path, monkeypatch, container):
    monkeypatch.setattr(tree, "MAX_ELEMENTS", 20)
    path = write_container(tmp_path, container, {"a": (1,) * 8, "b": (1,) * 8, "c": "x" * 8})
    with pytest.raises(InputError, match="24 or more cells"):
        create_sidecar_draft(path)


@pytest.mark.parametrize("container", ["packed.npz", "7.mat"])
def test_decompression_limit_applies_to_the_total(tmp_path, monkeypatch, container):
    traces = np.ones((32, 64))
    monkeypatch.setattr(tree, "MAX_DECOMPRESSED_BYTES", 1.5 * traces.nbytes)
    path = write_container(tmp_path, container, {f"rf{index}": traces for index in range(3)})
    write_sidecar(path, array="rf{transmit}", axes=["channel", "sample"])
    with pytest.raises(InputError, match="the compressed arrays would decompress to"):
        open_recording(path)[0]


def test_draft_does_not_hold_every_small_array(tmp_path):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file["rf"] = np.random.default_rng(0).normal(size=(32, 64))
        for index in range(400):
            file.create_dataset(f"group{index // 20}/table{index}", (2**16,), float)
    create_sidecar_draft(tmp_path / "scan.h5")  # Imports are not measured.
    tracemalloc.start()
    create_sidecar_draft(tmp_path / "scan.h5")
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 400 * 2**16 * 8 / 10
