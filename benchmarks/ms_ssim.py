"""MS-SSIM's value and gradient, beside pytorch-msssim."""

import jax
import jax.numpy as jnp
import numpy as np
import pytorch_msssim
import torch

from benchmarks.roofline import compute_limit_seconds
from benchmarks.timing import TORCH_DEVICE, Row, create_row, require_agreement, time_methods
from deepformer_jax.core.losses import WANG_EXPONENTS, ms_ssim

SHAPE = (4, 512, 256)
"""pytorch-msssim refuses the paper's 128 lines."""


def measure_rows() -> list[Row]:
    target, noise = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    images = np.stack([0.8 * target + 0.2 * noise, target])
    own = jax.jit(jax.value_and_grad(lambda *x: ms_ssim(*x, exponents=WANG_EXPONENTS).mean()))
    in_jax, in_torch = tuple(jnp.asarray(images)), torch.tensor(images, device=TORCH_DEVICE)

    def reference() -> np.ndarray:
        prediction = in_torch[0, :, None].requires_grad_()
        value = pytorch_msssim.ms_ssim(prediction, in_torch[1, :, None], data_range=1)
        return torch.autograd.grad(value, prediction)[0][:, 0].cpu().numpy()

    times = time_methods(
        {"ours": lambda: np.asarray(own(*in_jax)[1]), "theirs": reference}, rounds=15
    )
    difference = require_agreement(times["ours"].result, times["theirs"].result, 1e-3)
    work = "4 images of 512 × 256, five scales, value and gradient"
    limits = compute_limit_seconds(own, *in_jax)
    return [
        create_row(
            "ms_ssim", work, "pytorch-msssim", *times.values(), limits, difference=difference
        )
    ]
