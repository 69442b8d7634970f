"""One step of training, as a pure function."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int

from deepformer_jax._utils.errors import InputError
from deepformer_jax.core.losses import Images, ignore_saturated_error
from deepformer_jax.models.architecture import Architecture, TrainingStep, Variables
from deepformer_jax.models.spec import ModelSpec
from deepformer_jax.training.config import TrainConfig
from deepformer_jax.training.objectives import Loss, resolve_loss, resolve_optimizer

NEGLIGIBLE_LOSS = 0.02


class State(NamedTuple):
    step: Int[Array, ""]
    variables: Variables
    optimiser: Any


@dataclass(frozen=True)
class TrainingSetup:
    """The static argument of `train_step`. `loss` and `optimizer` are optional user objects."""

    architecture: Architecture
    spec: ModelSpec
    config: TrainConfig
    loss: Loss | None = None
    optimizer: optax.GradientTransformation | None = None

    def compute_loss(self, prediction: Images, target: Images) -> Float[Array, ""]:
        loss_function = resolve_loss(self.config, self.loss)

        def evaluate_loss(prediction: Array, target: Array) -> Array:
            if jnp.shape(value := loss_function(prediction, target)):
                raise InputError(f"loss returned shape {jnp.shape(value)}; expected a scalar")
            return value

        margin = min(self.config.margin, target.shape[1] // 4)
        depth_slice = slice(margin, target.shape[1] - margin)
        images = ignore_saturated_error(prediction, target)[:, depth_slice], target[:, depth_slice]
        if not self.config.relative:
            return evaluate_loss(*images)
        crop_losses = jax.vmap(evaluate_loss)(*(batch[:, None] for batch in images))
        return jnp.mean(jnp.log1p(crop_losses / NEGLIGIBLE_LOSS))


@jax.jit(static_argnames="setup")
def create_initial_state(setup: TrainingSetup) -> State:
    variables = setup.architecture.initialize_variables(
        setup.spec, jax.random.key(setup.config.seed)
    )
    optimizer = resolve_optimizer(setup.config, setup.optimizer)
    return State(jnp.int32(0), variables, optimizer.init(variables["params"]))


@jax.jit(static_argnames="setup", donate_argnames="state")
def train_step(
    setup: TrainingSetup, state: State, features: Any, bmode: Float[Array, "batch depth line"]
) -> tuple[State, Float[Array, ""]]:
    """Return the state after one update, and the loss before it."""
    key = jax.random.fold_in(jax.random.key(setup.config.seed), state.step)
    first_frozen_step = (1 - setup.config.frozen_fraction) * setup.config.steps
    step = TrainingStep(state.step, state.step >= first_frozen_step)

    def compute_loss(params: Any) -> tuple[Array, Any]:
        prediction, collections = setup.architecture.apply_module_in_training(
            setup.spec, {**state.variables, "params": params}, features, step, key
        )
        if prediction.shape != bmode.shape:
            raise InputError(
                f"the network returned shape {prediction.shape}; "
                f"expected (batch, depth, line), which is {bmode.shape}"
            )
        return setup.compute_loss(prediction, bmode), collections

    params, optimizer = state.variables["params"], resolve_optimizer(setup.config, setup.optimizer)
    (loss, collections), gradients = jax.value_and_grad(compute_loss, has_aux=True)(params)
    if limit := setup.architecture.max_frozen_gradient_norm:
        scale = limit / jnp.maximum(optax.tree.norm(gradients), limit)
        gradients = optax.tree.scale(jnp.where(step.is_frozen, scale, 1.0), gradients)
    updates, optimizer_state = optimizer.update(gradients, state.optimiser, params)
    variables = {**collections, "params": optax.apply_updates(params, updates)}
    return State(state.step + 1, variables, optimizer_state), loss
