"""Vector flow from the Doppler shifts at the left and the right half of the receive aperture."""

import jax.numpy as jnp
import numpy as np
from matplotlib import pyplot

import deepformer_jax as df

VELOCITY_M_S = 0.10 + 0.05j  # x + iz, of scatterers around 7 mm deep, under a plane wave
cloud_m = 7e-3j + np.random.default_rng(0).uniform(-2e-3, 2e-3, (200, 1, 1, 2)) @ [1, 1j]
points_m = cloud_m + VELOCITY_M_S * np.arange(8)[:, None] / 5e3
paths_m = points_m.imag + abs(points_m - (np.arange(64) - 31.5) * 0.2e-3)
lags = (5e6 * (np.arange(320) / 20e6 - path_m[..., None] / 1540) for path_m in paths_m)
rf = sum(np.exp(-(lag**2) / 4) * np.cos(2 * np.pi * lag) for lag in lags)
scan = {"probe": {"elements": 64, "pitch_m": 0.2e-3}, "transmits": {"kind": "plane-wave"}}
rates = {"sampling_frequency_hz": 20e6, "center_frequency_hz": 5e6, "prf_hz": 5e3}
recording = df.Recording.from_array(rf, axes=["frame", "channel", "sample"], **scan, **rates)


def estimate_flow(side: int) -> df.DopplerImage:
    @df.declare_traits(output="amplitude", keeps_phase=True, f_number=1.0)
    def sum_half_aperture(channels: df.DelayedChannels) -> jnp.ndarray:
        weights = channels.mask * (1 + side * jnp.sign(channels.offset_m))
        return (weights * channels.values).sum(axis=0) / channels.mask.sum(axis=0).clip(1)

    return df.doppler(recording, method=sum_half_aperture, clutter_filter="none")[0]


left, right = estimate_flow(-1), estimate_flow(1)
angle_rad = np.arctan(np.linspace(0, 0.5))  # from a pixel to the elements of one half, at F/1
vx_m_s = (right.velocity_m_s - left.velocity_m_s) / np.sin(angle_rad).mean()
vz_m_s = -(right.velocity_m_s + left.velocity_m_s) / (1 + np.cos(angle_rad).mean())
power = np.sqrt(left.power * right.power)
is_flow = power > power.max() / 8
print(f"vx is {np.median(vx_m_s[is_flow]):.3f} m/s, and vz {np.median(vz_m_s[is_flow]):.3f} m/s")
arrows = np.where(is_flow, [1e3 * left.grid.x_m, 1e3 * left.grid.z_m, vx_m_s, vz_m_s], np.nan)
axes = left.show("bmode", axes=pyplot.figure(layout="constrained").add_subplot())
axes.quiver(*arrows[:, ::8, ::3], color="red", angles="xy", scale=2.5)
pyplot.savefig("vector_flow.png", dpi=150)
