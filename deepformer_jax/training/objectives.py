"""The losses and optimisers that a config names."""

import functools
from collections.abc import Callable

import optax
from jaxtyping import Array, Float

from deepformer_jax._utils.errors import require_type
from deepformer_jax._utils.plugins import CUSTOM, load_plugin
from deepformer_jax.core.losses import (
    Images,
    compute_darkening_loss,
    compute_mixed_loss,
    compute_stripe_loss,
    compute_texture_loss,
)
from deepformer_jax.training.config import TrainConfig

Loss = Callable[[Array, Array], Array]
"""Maps the predicted and the target B-modes, each (batch, depth, line), to a scalar."""

WARM_UP_STEPS = 30


def resolve_loss(config: TrainConfig, loss: Loss | None = None) -> Loss:
    """Return the loss that `config` names, which for `CUSTOM` is the user's `loss`."""
    require_type("loss", loss, Callable, optional=True)
    weights = {"mix": config.ms_ssim_weight, "ms_ssim": 1.0, "l1": 0.0}
    if config.loss in weights:
        return functools.partial(_compute_built_in_loss, config, weights[config.loss])
    return loss if config.loss == CUSTOM and loss else load_plugin("loss", config.loss, weights)


def resolve_optimizer(
    config: TrainConfig, optimizer: optax.GradientTransformation | None = None
) -> optax.GradientTransformation:
    """Return the optimiser that `config` names, which for `CUSTOM` is the user's `optimizer`."""
    require_type("optimizer", optimizer, optax.GradientTransformation, optional=True)
    final_fraction = {"constant": 1.0, "cosine": 0.0}[config.schedule]
    schedule = optax.cosine_decay_schedule(config.learning_rate, config.steps, final_fraction)
    if config.optimiser == "sgd":
        sgd = optax.sgd(schedule, config.momentum)
        decay = optax.add_decayed_weights(config.weight_decay)
        return optax.chain(decay, sgd) if config.weight_decay else sgd
    if config.optimiser == "muon":
        warm_up = optax.linear_schedule(0.0, 1.0, WARM_UP_STEPS)
        muon = optax.contrib.muon(
            lambda step: warm_up(step) * schedule(step),
            beta=config.momentum,
            consistent_rms=0.2,
            weight_decay=config.weight_decay,
        )
        return optax.chain(optax.clip_by_global_norm(1.0), muon)
    if config.optimiser == CUSTOM and optimizer:
        return optimizer
    return load_plugin("optimizer", config.optimiser, ("sgd", "muon"))(schedule)


def _compute_built_in_loss(
    config: TrainConfig, ms_ssim_weight: float, prediction: Images, target: Images
) -> Float[Array, ""]:
    loss = compute_mixed_loss(
        prediction, target, ms_ssim_weight=ms_ssim_weight, scales=config.scales
    )
    if config.stripe_weight:
        loss += config.stripe_weight * compute_stripe_loss(prediction, target)
    if config.texture_weight:
        loss += config.texture_weight * compute_texture_loss(prediction, target)
    if config.darkening_weight:
        darkening = compute_darkening_loss(prediction, target, config.lesion_weight)
        loss += config.darkening_weight * darkening
    return loss
