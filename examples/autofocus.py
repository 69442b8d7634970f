"""Find the sound speed by gradient ascent on the image's sharpness, for three synthetic wires."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import deepformer_jax as df

TRUE_SPEED_M_S = 1475.0
x_m, wires_m = (np.arange(64) - 31.5) * 0.25e-3, [(-2e-3, 9e-3), (0.5e-3, 13e-3), (3e-3, 16e-3)]
paths_m = np.array([z + np.hypot(x_m - x, z) for x, z in wires_m])
lag = 5e6 * (np.arange(720) / 25e6 - paths_m[..., None] / TRUE_SPEED_M_S)
recording = df.Recording.from_array(
    np.sum(np.exp(-(lag**2) / 2) * np.cos(2 * np.pi * lag), axis=0),
    axes=["channel", "sample"],
    sampling_frequency_hz=25e6,
    center_frequency_hz=5e6,
    probe={"elements": 64, "pitch_m": 0.25e-3},
    transmits={"kind": "plane-wave"},
)
grid = df.Grid.from_axes(np.linspace(-5e-3, 5e-3, 81), np.linspace(7e-3, 19e-3, 121))
options = {"grid": grid, "recipe": df.Recipe(f_number=0.5)}  # a wide aperture defocuses sooner


@jax.jit
@jax.grad
def compute_gradient(speed_m_s: jax.Array) -> jax.Array:
    iq = df.form_image(recording[0], recording.acquisition, sound_speed_m_s=speed_m_s, **options)
    return jnp.log(jnp.mean(jnp.abs(iq) ** 4) / speed_m_s)  # depths scale with the speed


optimizer, speed_m_s = optax.adam(optax.cosine_decay_schedule(8.0, 60), b1=0.5), jnp.array(1540.0)
state = optimizer.init(speed_m_s)
for _ in range(60):
    step_m_s, state = optimizer.update(-compute_gradient(speed_m_s), state)
    speed_m_s += step_m_s
print(f"Found {speed_m_s:.1f} m/s; the true speed is {TRUE_SPEED_M_S} m/s")
