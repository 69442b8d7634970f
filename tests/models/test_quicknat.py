import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.torch_layout import convert_to_torch_layout
from deepformer_jax.models.channel_features import _Compressor
from deepformer_jax.models.quicknat.convolution import convolve_plain, convolve_winograd
from deepformer_jax.models.quicknat.network import DenseBlock, QuickNAT, max_pool, unpool
from deepformer_jax.models.quicknat.normalization import BatchNorm
from tests.oracles.inputs import (
    GRADIENT_STRIDE,
    PYTORCH_OUTPUTS,
    create_quicknat_case,
    get_variable_shapes,
)
from tests.support import create_delayed_channels, relative_error


@pytest.fixture(scope="module")
def case():
    return create_quicknat_case()


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(PYTORCH_OUTPUTS))


def test_inference_matches_pytorch_and_has_no_dropout(case, expected):
    network, variables, x, _ = case
    network = network.clone(dropout=0.5)
    actual = jax.jit(lambda variables, x: network.apply(variables, x, train=False))(variables, x)
    assert relative_error(actual, expected["inference"]) < 1e-4


@pytest.mark.slow
def test_training_matches_pytorch_in_output_gradients_and_statistics(case, expected, monkeypatch):
    monkeypatch.setattr("deepformer_jax.models.quicknat.network.REMAT_THRESHOLD", 0)
    network, variables, x, cotangent = case

    def compute_loss(params, x):
        output, updated = network.apply(
            {**variables, "params": params}, x, train=True, mutable="batch_stats"
        )
        return jnp.sum(output * cotangent), (output, updated)

    gradient = jax.jit(jax.grad(compute_loss, argnums=(0, 1), has_aux=True))
    (gradients, feature_gradient), (output, updated) = gradient(variables["params"], x)
    assert relative_error(output, expected["training"]) < 1e-4
    feature_gradient = feature_gradient.ravel()[::GRADIENT_STRIDE]
    assert relative_error(feature_gradient, expected["feature_gradient"]) < 1e-3

    actual = convert_to_torch_layout({"params": gradients})
    assert {f"gradient/{name}" for name in actual} == {n for n in expected if n.startswith("grad")}
    norms = {name: np.linalg.norm(expected[f"gradient/{name}"]) for name in actual}
    for name, values in actual.items():
        # A bias in front of batch normalisation has no gradient but rounding.
        error = np.linalg.norm(values - expected[f"gradient/{name}"])
        assert error < 1e-3 * norms[name] + 1e-5 * max(norms.values()), name
    for name, values in convert_to_torch_layout({"params": gradients, **updated}).items():
        if name.endswith("running_mean"):
            np.testing.assert_allclose(values, expected[name], atol=1e-4, err_msg=name)


def test_frozen_statistics_keep_the_batch_mean_and_do_not_change():
    x = jnp.asarray(np.random.default_rng(0).normal(3, 1, (2, 4, 4, 3)))
    variables = BatchNorm(train=False).init(jax.random.key(0), x, 0.9)
    frozen, moving = (
        BatchNorm(train=True).apply(variables, x, momentum, mutable="batch_stats")
        for momentum in (1.0, 0.9)
    )
    np.testing.assert_allclose([frozen[0].mean(), moving[0].mean()], [x.mean(), 0], atol=1e-4)
    jax.tree.map(np.testing.assert_array_equal, frozen[1]["batch_stats"], variables["batch_stats"])


def test_features_sum_to_the_compressed_level_whatever_the_phase():
    """Seven channels have the window 1, 2, 3, 4, 3, 2, 1, which sums to 16."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5, 2, 7, 2)) @ [1, 1j] * np.logspace(-2, 0, 5)[:, None, None]
    compress = jax.jit(_Compressor(1.0, 40.0, 7, keeps_phase=False))
    features, rotated = (compress(create_delayed_channels(values * z)) for z in (1, 1j))
    level = np.log1p(100 * np.abs(values @ [1, 2, 3, 4, 3, 2, 1]) / 16) / np.log(101)
    sums = np.asarray(features, float).reshape(5, 2, 7, 2).sum(axis=2) / 16
    np.testing.assert_allclose(sums, np.stack([level, 0 * level], axis=-1), atol=2e-3)
    np.testing.assert_allclose(rotated, features, atol=5e-3)


def test_parameter_count_matches_original():
    parameters = get_variable_shapes(QuickNAT(), 128)["params"]
    assert sum(leaf.size for leaf in jax.tree.leaves(parameters)) == 3_930_506


def test_output_shape_matches_an_input_smaller_than_the_pooling(case):
    network, variables, *_ = case
    features = np.zeros((2, 1, 7, 6), np.float32)
    output = jax.eval_shape(functools.partial(network.apply, train=False), variables, features)
    assert output.shape == (2, 1, 7)


def test_dropout_drops_whole_feature_maps_in_training(case):
    _, variables, x, _ = case

    @jax.jit
    def measure_dropped_fractions(variables, x):
        _, state = QuickNAT(filters=5, dropout=0.5).apply(
            variables,
            x,
            train=True,
            rngs={"dropout": jax.random.key(0)},
            mutable=True,
            capture_intermediates=True,
        )
        return (state["intermediates"]["Dropout_0"]["__call__"][0] == 0).mean(axis=(1, 2))

    assert set(np.unique(measure_dropped_fractions(variables, x)).round(4)) == {0, 1}


def test_unpooling_restores_each_maximum_at_one_index():
    x = jnp.array([[1.0, 5, 2, 2], [3, 4, 2, 2], [-7, -6, 0, 9]])[None, :, :, None]
    restored = np.asarray(jax.jit(lambda x: unpool(*max_pool(x)))(x))[0, :3, :, 0]
    assert restored.tolist() == [[0, 5, 2, 0], [0, 0, 0, 0], [0, -6, 0, 9]]


@pytest.mark.parametrize("size", [(1, 1), (8, 12), (13, 6)])
def test_winograd_is_the_plain_convolution(size):
    rng = np.random.default_rng(2)
    x, kernel = (
        jnp.asarray(rng.normal(size=s), jnp.float32) for s in [(2, *size, 3), (5, 5, 3, 4)]
    )
    with jax.default_matmul_precision("highest"):
        assert (
            relative_error(jax.jit(convolve_winograd)(x, kernel), convolve_plain(x, kernel)) < 2e-5
        )


@pytest.mark.slow
def test_bfloat16_changes_only_the_convolutions_rounding(case, expected):
    network, variables, x, _ = case
    network = network.clone(precision="bfloat16")
    mixed = jax.jit(lambda variables, x: network.apply(variables, x, train=False))(variables, x)
    block = DenseBlock(5, "bfloat16", train=False)
    leaves = [mixed, *jax.tree.leaves(jax.eval_shape(block.init, jax.random.key(0), (x,), 0.9))]
    assert {leaf.dtype for leaf in leaves} == {np.dtype("float32")}
    assert 1e-4 < relative_error(mixed, expected["inference"]) < 0.05
