"""A U-Net along time, for drawing a whole window at once."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dynflow.core.preconditioning import LEVEL_FEATURES


class Residual(nn.Module):
    """Two convolutions; the embedding shifts and scales the features between them."""

    def __init__(self, inputs: int, outputs: int, embedding: int) -> None:
        super().__init__()
        self.first = nn.Sequential(
            nn.GroupNorm(4, inputs), nn.SiLU(), nn.Conv1d(inputs, outputs, 3, padding=1)
        )
        self.norm = nn.GroupNorm(4, outputs)
        self.modulation = nn.Linear(embedding, 2 * outputs)
        self.second = nn.Conv1d(outputs, outputs, 3, padding=1)
        self.skip = nn.Identity() if inputs == outputs else nn.Conv1d(inputs, outputs, 1)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[..., None].chunk(2, 1)
        hidden = self.norm(self.first(x)) * (1 + scale) + shift
        return self.skip(x) + self.second(functional.silu(hidden))


class UNet1d(nn.Module):
    """(y (batch, time, variables), level, cond (batch, conditions)) -> output shaped like y.

    Three resolutions, with `width`, twice and four times as many channels, and `depth` residual
    blocks at each on the way down and again on the way up.
    """

    def __init__(
        self, steps: int, variables: int, conditions: int = 0, width: int = 32, depth: int = 2
    ) -> None:
        super().__init__()
        size = 4 * width
        self.embed = nn.Sequential(
            nn.Linear(LEVEL_FEATURES + conditions, size),
            nn.SiLU(),
            nn.Linear(size, size),
            nn.SiLU(),
        )
        self.enter = nn.Conv1d(variables, width, 3, padding=1)
        self.position = nn.Parameter(torch.zeros(width, steps))  # a window may be a transient

        def blocks(inputs: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(
                Residual(outputs if index else inputs, outputs, size) for index in range(depth)
            )

        a, b, c = width, 2 * width, 4 * width
        self.down = nn.ModuleList([blocks(a, a), blocks(a, b), blocks(b, c)])
        self.up = nn.ModuleList([blocks(c + c, c), blocks(c + b, b), blocks(b + a, a)])
        self.leave = nn.Conv1d(width, variables, 3, padding=1)
        self.silence()

    def silence(self) -> None:
        for parameter in self.leave.parameters():
            nn.init.zeros_(parameter)

    def forward(self, y: Tensor, level: Tensor, cond: Tensor | None = None) -> Tensor:
        level = level.expand(len(y), -1)
        embedding = self.embed(level if cond is None else torch.cat([level, cond], 1))
        hidden, skips = self.enter(y.mT) + self.position, []
        for blocks in self.down:
            for block in blocks.children():
                hidden = block(hidden, embedding)
            skips.append(hidden)
            hidden = functional.avg_pool1d(hidden, 2, ceil_mode=True)
        for blocks, skip in zip(self.up, reversed(skips), strict=True):
            hidden = torch.cat([functional.interpolate(hidden, skip.shape[-1]), skip], 1)
            for block in blocks.children():
                hidden = block(hidden, embedding)
        return self.leave(functional.silu(hidden)).mT
