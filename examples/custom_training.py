"""Train your own network with your own loss on simulated scans, and evaluate it.

python examples/custom_training.py [WORKDIR [KEY=VALUE ...]]. Run it again to resume.
"""

import sys

import flax.linen as nn
import jax.numpy as jnp
import optax

import deepformer_jax as df


class LogPowerNetwork(nn.Module):
    @nn.compact
    def __call__(self, channels: jnp.ndarray) -> jnp.ndarray:  # (batch, depth, line, I and Q)
        beams = nn.Dense(16, use_bias=False)(channels)
        features = jnp.log(beams**2 + 1e-4) / 8
        for _ in range(2):
            features = nn.gelu(nn.Conv(16, (3, 3))(features))
        return nn.Dense(1)(features)[..., 0]  # (batch, depth, line) B-mode, 0 to 1


def compute_huber_loss(prediction: jnp.ndarray, target: jnp.ndarray) -> jnp.ndarray:
    return optax.huber_loss(prediction, target, delta=0.1).mean()


workdir, *overrides = sys.argv[1:] or ["runs/custom"]
run = df.train_model(
    df.load_config("quick", overrides),
    workdir,
    network=LogPowerNetwork(),
    loss=compute_huber_loss,
    optimizer=optax.adam(1e-2),
)
metrics = df.evaluate_runs([run])
print(f"The report is {workdir}/eval/report.html")
