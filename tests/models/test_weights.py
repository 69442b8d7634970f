"""A model file holds the weights and settings of a run, and nothing that identifies its data."""

import json
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import deepformer_jax as df
from deepformer_jax.models import shipped
from deepformer_jax.models.model import Model
from deepformer_jax.models.registry import resolve_architecture
from deepformer_jax.models.spec import ModelConfig
from deepformer_jax.workflows.config import Config
from deepformer_jax.workflows.training import _load_initial_model
from tests.support import capture_error, run_command

STORED = Path(__file__).parents[1] / "stored"
SAMPLE = STORED / "weights_1/beamspace.safetensors"


class Projection(nn.Module):
    width: int = 1

    @nn.compact
    def __call__(self, x):
        return nn.Dense(self.width)(x).sum(axis=-1) * self.param("scale", nn.initializers.ones, ())


def assert_models_equal(actual, expected):
    assert (actual.architecture, actual.spec) == (expected.architecture, expected.spec)
    for pair in zip(
        *map(jax.tree.leaves_with_path, (actual.variables, expected.variables)), strict=True
    ):
        (actual_path, actual_array), (expected_path, expected_array) = pair
        assert actual_path == expected_path
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def test_exported_run_loads_and_has_no_path_or_subject(tmp_path):
    run = shutil.copytree(STORED / "format_1/quicknat", tmp_path / "surname")
    description = json.loads((run / "run.json").read_text())
    description["config"]["data"]["path"] = description["dataset_folder"] = "/home/surname"
    for frame in description["seen"]:
        frame["subject"] = frame["recording"] = "surname"
    (run / "run.json").write_text(json.dumps(description))
    path = tmp_path / "model.safetensors"
    run_command("export", run, "--out", path)
    assert b"surname" not in path.read_bytes()
    assert_models_equal(df.load_model(path), df.load_model(run))


def test_custom_network_must_be_passed_again_and_fit(tmp_path):
    spec = df.load_model("builtin").spec.model_copy(
        update={"config": ModelConfig(network="custom")}
    )
    architecture, path = resolve_architecture("custom", Projection()), tmp_path / "a.safetensors"
    model = Model(architecture, spec, architecture.initialize_variables(spec, jax.random.key(0)))
    df.save_model(model, path)
    assert_models_equal(df.load_model(path, network=Projection()), model)
    with pytest.raises(df.InputError, match="pass that again as network="):
        df.load_model(path)
    with pytest.raises(df.InputError, match=r"Dense_0/bias has shape \(1,\), expected \(2,\)"):
        df.load_model(path, network=Projection(2))


def replace_once(content, old, new):
    assert old in content
    return content.replace(old, new, 1)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda data: replace_once(data, b'version\\": 1', b'version\\": 2'), "needs a newer"),
        (lambda data: replace_once(data, b'loading\\": 0.', b'loading\\": 1.'), "checksum"),
        (lambda data: replace_once(data, b'"F32"', b'"I32"'), "checksum"),
        (lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "checksum"),
        (lambda data: data[:-1], "corrupt"),
        (lambda data: b"", "corrupt"),
        (lambda data: safetensors.numpy.save({"w": np.ones(2)}), "not a deepformer-jax model"),
    ],
    ids=["newer", "setting", "dtype", "weight", "truncated", "empty", "foreign"],
)
def test_unusable_file_raises_input_error(tmp_path, transform, message):
    path = tmp_path / "a.safetensors"
    path.write_bytes(transform(SAMPLE.read_bytes()))
    with pytest.raises(df.InputError, match=f"a.safetensors: .*{message}"):
        df.load_model(path)


@pytest.mark.parametrize("dtype", ["F8_E4M3", "F8_E5M2", "F8_E8M0", "F4", "F6_E2M3"])
def test_narrow_float_tensor_is_named(tmp_path, dtype):
    tensor = {"dtype": dtype, "shape": [8], "data_offsets": [0, int(dtype[1])]}
    metadata = {"deepformer_jax": '{"format_version": 1}'}
    header = json.dumps({"__metadata__": metadata, "w": tensor}).encode()
    path = tmp_path / "a.safetensors"
    path.write_bytes(len(header).to_bytes(8, "little") + header + bytes(int(dtype[1])))
    with pytest.raises(df.InputError, match=f"the tensor 'w' has dtype {dtype}; expected F32$"):
        df.load_model(path)


@pytest.mark.parametrize("depth", [900, 10**6])
def test_deeply_nested_header_raises_input_error(tmp_path, depth):
    header = f'{{"format_version": 1, "model": {"[" * depth}{"]" * depth}}}'
    path = tmp_path / "a.safetensors"
    safetensors.numpy.save_file({"w": np.ones(2)}, path, {"deepformer_jax": header})
    with pytest.raises(df.InputError, match=r"corrupt.{,60}recursion limit exceeded.{,40}$"):
        df.load_model(path)


def test_save_model_replaces_only_a_model_file(tmp_path):
    path, model = tmp_path / "a.safetensors", df.load_model("builtin")
    for content in (b"notes", safetensors.numpy.save({"w": np.ones(2)}, {"format": "pt"})):
        path.write_bytes(content)
        with pytest.raises(df.InputError, match="is not replaced"):
            df.save_model(model, path)
        assert path.read_bytes() == content
    shutil.copy(SAMPLE, path)
    df.save_model(model, path)
    actual, expected = map(safetensors.numpy.load_file, (path, shipped.get_path("builtin")))
    np.testing.assert_equal(actual, expected)


def test_save_model_rejects_strength_and_other_suffixes(tmp_path):
    with pytest.raises(df.InputError, match="strength is not stored"):
        df.save_model(df.load_model("declutter", strength=0.5), tmp_path / "a.safetensors")
    with pytest.raises(df.InputError, match=r"ends in \.safetensors"):
        df.save_model(df.load_model("builtin"), tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "specify MODEL"),
        (("builtin", "--keep-every", 2), "no option but --out"),
        (("builtin", "--like", "scan.uff"), "no option but --out"),
        (("absent.safetensors",), "absent.safetensors: no such file"),
    ],
)
def test_export_rejects_invalid_arguments(tmp_path, capsys, arguments, message):
    path = tmp_path / "a.safetensors"
    assert message in capture_error(capsys, "export", *arguments, "--out", path)
    assert not path.exists()


def test_start_from_loads_a_model_file_without_training_frames():
    expected = df.load_model(SAMPLE)
    config = Config(model=expected.spec.config, train={"start_from": str(SAMPLE)})
    actual, training_frame_ids = _load_initial_model(config, None)
    assert_models_equal(actual, expected)
    assert training_frame_ids == []
