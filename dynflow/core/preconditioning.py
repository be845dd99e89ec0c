"""Turning a network into a field whose inputs and targets are of order one at every time."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from dynflow.core.paths import GaussianPath
from dynflow.core.rows import per_row

LEVEL_FEATURES = 3


def noise_share(level: Tensor) -> Tensor:
    """sigma / spread, as a column."""
    return (level[:, 1:2] + 1) / 2


class Preconditioned(nn.Module):
    """v = spread' y + (cross / spread) net(y, level, cond),  with y = x / spread.

    The first term is the exact field for standard normal data, so the network learns only how the
    data differ from that. `level`, (batch or 1, LEVEL_FEATURES), describes the signal-to-noise
    ratio in the same way on every path.
    """

    def __init__(self, net: Callable[[Tensor, Tensor, Any], Tensor], path: GaussianPath) -> None:
        super().__init__()
        self.net, self.path = net, path

    def forward(self, x: Tensor, t: Tensor, cond: Any = None) -> Tensor:
        # A solver passes one time for all rows, as a view.
        s = self.path.schedule(t[:1] if t.stride(0) == 0 else t)
        spread = s.spread
        signal, noise = s.alpha / spread, s.sigma / spread
        level = torch.stack([2 * signal - 1, 2 * noise - 1, noise.log() / 2 + 1], 1)
        y = x / per_row(spread, x)
        output = self.net(y, level, cond)
        return per_row(s.spread_rate, x) * y + per_row(s.cross / spread, x) * output


def gaussian_field(path: GaussianPath) -> Preconditioned:
    """The exact field for standard normal data."""
    return Preconditioned(lambda y, level, cond: torch.zeros_like(y), path)
