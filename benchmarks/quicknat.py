"""QuickNAT's train step and inference, beside the same network in PyTorch."""

import copy
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch
from pytorch_msssim.ssim import _fspecial_gauss_1d, _ssim

from benchmarks.roofline import compute_limit_seconds
from benchmarks.timing import TORCH_DEVICE, Row, Timing, create_row, require_agreement, time_methods
from benchmarks.torch_layout import convert_to_torch_layout
from benchmarks.torch_quicknat import TorchQuickNAT
from deepformer_jax import Recipe, Subsampling, load_config
from deepformer_jax.core.losses import count_scales
from deepformer_jax.models.registry import ARCHITECTURES
from deepformer_jax.models.spec import ModelConfig, ModelSpec
from deepformer_jax.training.config import TrainConfig
from deepformer_jax.training.step import State, TrainingSetup, create_initial_state, train_step

PAPER = (1, 512, 128, 128)
"""Batch, depths, lines and features."""
TRAIN = TrainConfig()


def measure_train_step() -> list[Row]:
    return [_measure_training("train_step", 64, PAPER, rounds=3)]


def measure_train_step_small() -> list[Row]:
    config = load_config("quick")
    shape = (config.train.batch_size, *config.train.crop, 2 * config.data.cohort.scanner.channels)
    return [_measure_training("train_step_small", config.model.filters, shape, rounds=15)]


def measure_inference() -> list[Row]:
    setup, state, network, features = _create_networks(64, PAPER)
    apply = jax.jit(functools.partial(setup.architecture.apply_module, setup.spec))
    x, in_torch = jnp.asarray(features), _to_torch(features)

    def infer(network: torch.nn.Module) -> Callable[[], np.ndarray]:
        return torch.no_grad()(lambda: network(in_torch).cpu().numpy())

    own, reference = _time_against_torch(
        lambda: apply(state.variables, x), infer, network.eval(), rounds=5
    )
    difference = require_agreement(own.result - 0.5, reference.result - 0.5, 1e-2)
    limits = compute_limit_seconds(apply, state.variables, x)
    return [
        create_row(
            "inference",
            _describe_work(64, PAPER),
            "torch",
            own,
            reference,
            limits,
            difference=difference,
        )
    ]


def _measure_training(name: str, filters: int, shape: tuple[int, ...], rounds: int) -> Row:
    setup, state, network, features = _create_networks(filters, shape)
    bmode = 0.5 + 0.05 * features[..., 0]
    batch, x = (jnp.asarray(features), jnp.asarray(bmode)), _to_torch(features)
    target = torch.tensor(bmode, device=TORCH_DEVICE)[:, None]

    def step() -> float:
        nonlocal state
        state, loss = jax.block_until_ready(train_step(setup, state, *batch))
        return float(loss)

    def create_torch_step(network: torch.nn.Module) -> Callable[[], float]:
        optimiser = torch.optim.SGD(network.parameters(), TRAIN.learning_rate, TRAIN.momentum)

        def step() -> float:
            optimiser.zero_grad()
            loss = _compute_torch_loss(network(x)[:, None], target)
            loss.backward()
            optimiser.step()
            return loss.item()

        return step

    def record_losses(step: Callable[[], float]) -> Callable[[], list[float]]:
        losses: list[float] = []
        return lambda: losses.append(step()) or losses

    own, reference = _time_against_torch(
        record_losses(step),
        lambda module: record_losses(create_torch_step(module)),
        network,
        rounds,
    )
    loss_decreases = ([timing.result[0] - timing.result[3]] for timing in (own, reference))
    work = f"{_describe_work(filters, shape)}, with loss and update"
    limits = compute_limit_seconds(functools.partial(train_step, setup), state, *batch)
    return create_row(
        name,
        work,
        "torch",
        own,
        reference,
        limits,
        difference=require_agreement(*loss_decreases, 0.05),
    )


def _time_against_torch(
    own: Callable[[], object], reference: Callable, network: torch.nn.Module, rounds: int
) -> tuple[Timing, Timing]:
    """PyTorch gets the better of eager and compiled."""
    compiled = torch.compile(copy.deepcopy(network))
    times = time_methods(
        {"ours": own, "eager": reference(network), "compiled": reference(compiled)}, rounds
    )
    return times["ours"], min(times["eager"], times["compiled"], key=lambda time: time.seconds)


def _create_networks(
    filters: int, shape: tuple[int, ...]
) -> tuple[TrainingSetup, State, torch.nn.Module, np.ndarray]:
    # Dropout does all its work but drops nothing, so that the two losses can be compared.
    config = ModelConfig(filters=filters, dropout=1e-7)
    spec = ModelSpec(
        config=config,
        recipe=Recipe(),
        subsampling=Subsampling(),
        channels=shape[-1] // 2,
        depth_half_width=3,
        geometries=(),
    )
    setup = TrainingSetup(ARCHITECTURES["quicknat"], spec, TRAIN)
    state = create_initial_state(setup)
    torch.backends.cudnn.benchmark = True
    network = TorchQuickNAT(shape[-1], filters, config.dropout)
    network.load_arrays(convert_to_torch_layout(state.variables))
    network.to(TORCH_DEVICE, memory_format=torch.channels_last)
    return setup, state, network, np.random.default_rng(0).standard_normal(shape, np.float32)


def _describe_work(filters: int, shape: tuple[int, ...]) -> str:
    return "{} filters, {} of {} × {} pixels, {} features".format(filters, *shape)


def _to_torch(features: np.ndarray) -> torch.Tensor:
    return torch.tensor(features, device=TORCH_DEVICE).permute(0, 3, 1, 2)


def _compute_torch_loss(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """From pytorch-msssim's terms, since its own product refuses an image of 128 lines."""
    l1, window, terms = (a - b).abs().mean(), _fspecial_gauss_1d(11, 1.5)[None], []
    for _ in range(count_scales(min(a.shape[2:]))):
        ssim, structure = _ssim(a, b, data_range=1, win=window, size_average=False)
        terms.append(structure)
        a, b = (torch.nn.functional.avg_pool2d(image, 2) for image in (a, b))
    ms_ssim = torch.stack([*terms[:-1], ssim]).relu().prod(dim=0).mean()
    return TRAIN.ms_ssim_weight * (1 - ms_ssim) + (1 - TRAIN.ms_ssim_weight) * l1
