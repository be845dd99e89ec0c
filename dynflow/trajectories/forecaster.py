"""The trajectory model, on standardised states (n, time, d) and conditions (n, time, c)."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from dynflow.core.errors import DynflowError
from dynflow.core.likelihood import Likelihood
from dynflow.core.paths import PATHS
from dynflow.core.rollout import rollout
from dynflow.core.rows import pieces
from dynflow.trajectories.atlas import Atlas
from dynflow.trajectories.block import Block, BlockSize, Solve
from dynflow.trajectories.runs import Places, Runs


@dataclass(frozen=True)
class Architecture:
    size: int  # d
    conditions: int  # c
    periodic: bool  # the linear model follows the cycle whose phase the conditions begin with
    context: int
    horizon: int
    path: str
    opening: BlockSize
    step: BlockSize

    @classmethod
    def from_json(cls, saved: dict) -> "Architecture":
        parts: dict = {part: BlockSize(**saved[part]) for part in ("opening", "step")}
        return cls(**saved | parts)

    def inputs(self, past: Tensor, conditions: Tensor) -> Tensor:
        """A block's inputs, from the known steps (n, k <= context, d) and its conditions.

        The conditions, (n, horizon + 1, c), begin at the step before the block. While the context
        is still short, zeros fill it and flags say how much of it is known.
        """
        n, known = past.shape[:2]
        parts = [past.flatten(1), conditions.flatten(1).expand(n, -1)]
        if self.periodic:
            last = past[:, -1] if known else past.new_zeros(n, self.size)
            parts.append((last[:, :, None] * conditions[:, 1, None, :2]).flatten(1))
        if known < max(self.context, 1):
            missing = max(self.context - 1, 0) - known
            flags = (torch.arange(max(self.context, 1)) == known).to(past).expand(n, -1)
            parts = [functional.pad(parts[0], (missing * self.size, 0)), *parts[1:], flags]
        return torch.cat(parts, 1)

    def gather(self, runs: Runs, places: Places, known: int) -> tuple[Tensor, Tensor]:
        """The inputs and the values, (places, horizon, d), of the blocks at those places."""
        window = runs.history(places, known, self.horizon)
        around = places.first[:, None] + _around(known, self.horizon)
        conditions = runs.conditions[places.run[:, None], around]
        return self.inputs(window[:, :known], conditions), window[:, known:]


class Forecaster(nn.Module):
    """`opening` draws blocks until `context` steps are known; `step` draws all later ones.

    With no context there is only the opening, and it draws the whole window.
    """

    settling: Tensor  # steps that a free run discards after a start from `atlas`; see settling.py

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        a = self.architecture = architecture
        self.path = PATHS[a.path]()
        conditions = torch.zeros(1, a.horizon + 1, a.conditions)

        def block(known: int, regimes: int, size: BlockSize) -> Block:
            inputs = a.inputs(torch.zeros(1, known, a.size), conditions).shape[1]
            return Block(inputs, (a.horizon, a.size), regimes, size, self.path)

        self.opening = block(0, max(a.context, 1), a.opening)
        if a.context:
            self.step = block(a.context, 1, a.step)
        self.atlas = Atlas()
        self.register_buffer("settling", torch.zeros((), dtype=torch.int64))

    def unsettled(self) -> "Forecaster":
        """The same model, always opening by its flow."""
        twin = copy.deepcopy(self)
        twin.settling.zero_()
        return twin

    def block_after(self, known: int) -> tuple[Block, int]:
        """The block, and its regime, that follows `known` <= context steps."""
        return (self.step, 0) if 0 < known == self.architecture.context else (self.opening, known)

    def noise_steps(self, given: int, length: int) -> int:
        """The steps of noise that continue `given` steps to `length`."""
        a = self.architecture
        if not a.context and (given or length > a.horizon):
            raise DynflowError(
                f"this model draws whole windows of {a.horizon} steps, and cannot continue one: "
                "fit with context= and a shorter horizon="
            )
        needed = length - given if given else length + int(self.settling)
        return -(-needed // a.horizon) * a.horizon

    def forward(
        self, noise: Tensor, given: Tensor, conditions: Tensor, solve: Solve | None = None
    ) -> Tensor:
        """(n, length, d), from `given`, (n, k, d), and `conditions`, (n or 1, length, c)."""
        a, length = self.architecture, conditions.shape[1]
        skipped = 0 if given.shape[1] else int(self.settling)
        if skipped:
            given, noise = self.atlas(noise[:, 0])[:, None], noise[:, 1:]

        def context(steps: Sequence[Tensor]) -> Tensor:
            return torch.stack(list(steps[-a.context :]), 1) if steps else given

        def transition(noise: Tensor, past: Tensor, first: int) -> Tensor:
            known = past.shape[1]
            around = (first - skipped + _around(known, a.horizon)).clamp(0, length - 1)
            block, regime = self.block_after(known)
            return block.draw(noise, a.inputs(past, conditions[:, around]), regime, solve)

        return rollout(transition, context, a.horizon, noise, given)[:, skipped : skipped + length]

    def scored(self, runs: Runs, given: int) -> Tensor:
        """(n, time): the first steps of the blocks that a likelihood covers.

        Those are the whole blocks from step `given` on, but for the context after each gap.
        """
        a, steps = self.architecture, torch.arange(runs.states.shape[1])
        whole = torch.zeros_like(runs.present)
        whole[runs.places(0, a.horizon)] = True
        follows = runs.known_before >= steps.clamp(max=a.context) if a.context else steps == 0
        return whole & follows & (steps >= given) & ((steps - given) % a.horizon == 0)

    def log_prob(self, runs: Runs, starts: Tensor, generator: Generator) -> Likelihood:
        """The summed log density of each run's blocks that begin at `starts`, (n, time)."""
        a = self.architecture
        before = runs.known_before.clamp(max=a.context)
        value, variance = torch.zeros(2, len(starts), dtype=torch.float64)
        for known in before[starts].unique().tolist():
            run, first = (starts & (before == known)).nonzero(as_tuple=True)
            block, regime = self.block_after(known)
            for rows in pieces(len(run), (known + a.horizon) * a.size):
                inputs, values = a.gather(runs, Places(run[rows], first[rows]), known)
                part = block.log_prob(values, inputs, regime, generator)
                value = value.index_add(0, run[rows], part.value.double())
                variance = variance.index_add(0, run[rows], part.standard_error.double() ** 2)
        return Likelihood(value, variance.sqrt())


def _around(known: int, horizon: int) -> Tensor:
    """Offsets of a block's conditions. With no step before it, its first is repeated."""
    return torch.arange(-1, horizon).clamp(min=-known)
