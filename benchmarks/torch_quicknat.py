"""QuickNAT in PyTorch, from its description: the tests' oracle and the benchmark's peer."""

import torch
from torch import nn
from torch.nn import functional


class Block(nn.Module):
    def __init__(self, inputs, filters):
        super().__init__()
        widths = [inputs + unit * filters for unit in range(3)]
        self.norms = nn.ModuleList(nn.BatchNorm2d(width) for width in widths)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(width, filters, size, padding=size // 2)
            for width, size in zip(widths, (5, 5, 1), strict=True)
        )
        self.activation = nn.PReLU()

    def forward(self, x):
        a = self.unit(0, x)
        b = self.unit(1, torch.cat([x, a], 1))
        return self.unit(2, torch.cat([x, a, b], 1))

    def unit(self, index, x):
        return self.convolutions[index](self.activation(self.norms[index](x)))


class TorchQuickNAT(nn.Module):
    def __init__(self, inputs, filters, dropout=0.0):
        super().__init__()
        self.encoders = nn.ModuleList(Block(n, filters) for n in (inputs, *[filters] * 3))
        self.bottleneck = Block(filters, filters)
        self.decoders = nn.ModuleList(Block(2 * filters, filters) for _ in range(4))
        self.dropout = nn.Dropout2d(dropout)
        self.output = nn.Conv2d(filters, 1, 1)

    def forward(self, x):
        stack = []
        for encoder in self.encoders:
            skip = self.dropout(encoder(x))
            x, indices = functional.max_pool2d(skip, 2, ceil_mode=True, return_indices=True)
            stack.append((skip, indices))
        x = self.bottleneck(x)
        for decoder in reversed(self.decoders):
            skip, indices = stack.pop()
            x = functional.max_unpool2d(x, indices, 2, output_size=skip.shape[2:])
            x = self.dropout(decoder(torch.cat([skip, x], 1)))
        return self.output(x)[:, 0]

    def load_arrays(self, arrays):
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
