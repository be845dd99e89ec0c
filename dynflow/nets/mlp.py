"""Fully connected networks."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynflow.core.preconditioning import LEVEL_FEATURES, noise_share


class MLP(nn.Sequential):
    """`depth` hidden layers of `width` units. Its output starts at zero."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        layers: list[nn.Module] = []
        for index in range(depth):
            linear = nn.Linear(width if index else inputs, width)
            nn.init.normal_(linear.weight, std=1.5 / linear.in_features**0.5)
            nn.init.normal_(linear.bias, std=0.3 if index else 0.75)
            layers += [linear, nn.SiLU(inplace=True)]
        super().__init__(*layers, nn.Linear(width, outputs))
        self.silence()

    def silence(self) -> None:
        for parameter in self[-1].parameters():
            nn.init.zeros_(parameter)


class FlowMLP(nn.Module):
    """(y (batch, ...), level, cond (batch, conditions) or None) -> output shaped like y.

    Beside y, the layers see `width` sines of it, with frequencies from 1 up to `detail`. They find
    fine structure far sooner than ramps do. Each fades as the noise exceeds its wavelength.
    """

    frequencies: Tensor

    def __init__(
        self, size: int, conditions: int = 0, width: int = 64, depth: int = 3, detail: float = 32
    ) -> None:
        super().__init__()
        # In higher dimension, samples are too far apart to show fine structure.
        highest = max(1, min(detail, 96 / size**1.6))
        self.register_buffer("frequencies", highest ** torch.linspace(0, 1, width))
        self.directions = nn.Parameter(functional.normalize(torch.randn(width, size), dim=1))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(width))
        self.layers = MLP(width + size + LEVEL_FEATURES + conditions, size, width, depth)

    def silence(self) -> None:
        self.layers.silence()

    def forward(self, y: Tensor, level: Tensor, cond: Tensor | None = None) -> Tensor:
        flat = y.flatten(1)
        angles = functional.linear(flat, self.directions * self.frequencies[:, None], self.phases)
        sines = angles.sin() / (1 + (noise_share(level) * self.frequencies / 2).square())
        parts = [sines, flat, level.expand(len(y), -1)] + ([] if cond is None else [cond])
        return self.layers(torch.cat(parts, 1)).view_as(y)
