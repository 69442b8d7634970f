"""The acquisitions of `stored/images_0_1_0.npz`. Other tests share their compiled programs."""

import numpy as np

from deepformer_jax.acquisition import Acquisition, Probe, Transmits

X_M = (np.arange(16) - 7.5) * 0.2e-3
FAN_RAD = np.linspace(-0.2, 0.2, 9)
SCANS = {  # radius_m, origin_x_m, angle_rad, focus_m, keep_every
    "linear": (np.inf, X_M, 0.0, 4e-3, 2),
    "phased": (np.inf, 0 * FAN_RAD, FAN_RAD, 4e-3, 2),
    "convex": (8e-3, 7e-3 * FAN_RAD, np.arcsin(7 / 8 * FAN_RAD), 4e-3, 2),
    "plane": (np.inf, np.zeros(3), FAN_RAD[::4], np.inf, 1),
    "diverging": (np.inf, X_M[::7], 0.0, -2e-3, 1),
    "single": (np.inf, X_M[::3], 0.0, 0.0, 1),
}


def create_acquisition(name):
    radius_m, origin_x_m, angle_rad, focus_m, _ = SCANS[name]
    ones = np.ones_like(origin_x_m)
    return Acquisition(
        Probe(X_M, radius_m),
        Transmits(origin_x_m, angle_rad * ones, focus_m * ones, 2e-3 * ones, 1.1e-6 * ones),
        np.tile(np.arange(16), (len(ones), 1)),
        *(160, 25e6, 5e6, 0.0, 1540.0),
    )
