"""Fully connected networks."""

import torch
from torch import Tensor, nn

from dynflow.core.preconditioning import LEVEL_FEATURES


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


class MLP(nn.Sequential):
    """`depth` hidden layers of `width` units. Its output starts at zero.

    With a `frequency`, the first layer is sines of about that frequency, which find fine detail
    in low dimension far sooner than ramps do.
    """

    def __init__(
        self, inputs: int, outputs: int, width: int, depth: int, frequency: float | None = None
    ) -> None:
        layers: list[nn.Module] = []
        for index in range(depth):
            linear = nn.Linear(width if index else inputs, width)
            gain = frequency if frequency and not index else 1.5
            nn.init.normal_(linear.weight, std=gain / linear.in_features**0.5)
            nn.init.normal_(linear.bias, std=0.3 if index else gain / 2)
            layers += [linear, Sine() if frequency and not index else nn.SiLU(inplace=True)]
        last = nn.Linear(width, outputs)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
        super().__init__(*layers, last)


class FlowMLP(nn.Module):
    """(y (batch, ...), level, cond (batch, conditions) or None) -> output shaped like y."""

    def __init__(self, size: int, conditions: int = 0, width: int = 64, depth: int = 4) -> None:
        super().__init__()
        inputs = size + LEVEL_FEATURES + conditions
        self.layers = MLP(
            inputs, size, width, depth, frequency=max(1, 12 / (size + conditions + 1))
        )

    def forward(self, y: Tensor, level: Tensor, cond: Tensor | None = None) -> Tensor:
        parts = [y.flatten(1), level] + ([] if cond is None else [cond])
        return self.layers(torch.cat(parts, 1)).view_as(y)
