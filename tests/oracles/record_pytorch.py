"""`python -m tests.oracles.record_pytorch` stores PyTorch's float64 results for the tests.

It needs the `dev` extra. The tests then need no PyTorch, whose wheels take several gigabytes.
"""

import numpy as np
import pytorch_msssim
import torch

from benchmarks.torch_layout import convert_to_torch_layout
from benchmarks.torch_quicknat import TorchQuickNAT
from tests.oracles import inputs


def compute_ms_ssim_outputs():
    for index, (shape, exponents) in enumerate(inputs.MS_SSIM_CASES):
        pair = torch.tensor(inputs.create_image_pair(shape)[:, :, None]).double()
        prediction, weights = pair[0].clone().requires_grad_(), list(exponents or [1.0] * 5)
        value = pytorch_msssim.ms_ssim(
            prediction, pair[1], data_range=1, size_average=False, weights=weights
        ).sum()
        value.backward()
        yield f"ms_ssim/{index}/value", value
        yield f"ms_ssim/{index}/gradient", prediction.grad.ravel()[:: inputs.GRADIENT_STRIDE]


def compute_quicknat_outputs():
    _, variables, features, cotangent = inputs.create_quicknat_case()
    network = TorchQuickNAT(6, 5).double()
    network.load_arrays(convert_to_torch_layout(variables))
    features = torch.tensor(features).double().requires_grad_()
    yield "inference", network.eval()(features.permute(0, 3, 1, 2))
    output = network.train()(features.permute(0, 3, 1, 2))
    (output * torch.tensor(cotangent)).sum().backward()
    yield "training", output
    yield "feature_gradient", features.grad.ravel()[:: inputs.GRADIENT_STRIDE]
    yield from ((f"gradient/{name}", value.grad) for name, value in network.named_parameters())
    yield from ((name, value) for name, value in network.named_buffers() if "running_mean" in name)


if __name__ == "__main__":
    outputs = [*compute_ms_ssim_outputs(), *compute_quicknat_outputs()]
    arrays = {name: value.detach().float().numpy() for name, value in outputs}
    np.savez_compressed(inputs.PYTORCH_OUTPUTS, **arrays)
