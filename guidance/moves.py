"""Markov chain moves in noise space, mixed in the proportions that decorrelate fastest.

Every proposal is reversible for N(0, I). Most are preconditioned Crank-Nicolson steps,
z' = sqrt(1 - b^2) z + b e, on some span of time. A chaotic system needs a tiny b on all steps; a
noisy one does better to redraw a few steps whole. Two more jump between modes: a shift in time, and
a change of sign.
"""

import torch
from torch import Tensor

from dynflow.guidance.linearisation import Linearisation
from dynflow.guidance.problem import Draws, Problem

ALL, BEFORE, AFTER, WINDOW, SHIFT, MIRROR = range(6)
_SIZES = {
    ALL: (1, 0.7, 0.5, 0.35, 0.2, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4, 3e-5, 1e-5, 2e-6),
    BEFORE: (1, 0.5, 0.1),
    AFTER: (1, 0.5, 0.1),
    WINDOW: (1, 0.5, 0.1),
    SHIFT: (0,),
    MIRROR: (0,),
}
KIND = torch.tensor([kind for kind, sizes in _SIZES.items() for _ in sizes])
SIZE = torch.tensor([size for sizes in _SIZES.values() for size in sizes])

EXPLORATION = 0.1  # the share of proposals that is spread over all moves
MEMORY = 0.92  # of the record of each move, from one sweep to the next


class Mover:
    """Moves chains so that N(0, I) exp(-sharpness |misfit|^2 / 2) on {score > level} is kept."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.frame = Linearisation()
        self.sharpness = 1.0
        self.tiny_share = 0.0  # the most that it has ever given to very small steps
        self._shares = torch.full((len(KIND),), 1 / len(KIND), dtype=torch.float64)
        self._tries = torch.zeros(len(KIND), 1, dtype=torch.float64)
        self._jumps = torch.zeros(len(KIND), 1, dtype=torch.float64)

    def sweep(self, chains: Draws, level: float, focus: float = 1.0) -> Tensor:
        """Move each chain once, in place, and return the mean squared jumps in deviations.

        An independent draw jumps by 2. The first entry is for the rank of what is being climbed,
        which counts `focus` times as much as all the others: the trajectories' summaries.
        """
        problem, n = self.problem, len(chains)
        moves = torch.multinomial(self._shares, n, replacement=True, generator=problem.generator)
        white = self.frame.whiten(chains.noise)
        proposed_white = self._propose(white, moves)
        proposal = problem.evaluate(self.frame.colour(proposed_white))
        accepted = proposal.score > level
        if problem.observe:
            odds = self._log_weight(proposal, proposed_white) - self._log_weight(chains, white)
            accepted &= problem.uniform(n).log() < odds
            self.frame.learn(proposal.noise - chains.noise, proposal.misfit - chains.misfit)
        jumps = self._jump_sizes(chains, proposal).masked_fill(~accepted[:, None], 0)
        chains.overwrite(accepted, proposal)
        self._adapt(moves, jumps, focus)
        return jumps.mean(0)

    def _propose(self, noise: Tensor, moves: Tensor) -> Tensor:
        n, steps = noise.shape[:2]
        kind, step, uniform = KIND[moves, None], torch.arange(steps), self.problem.uniform
        cut, reach = uniform(n)[:, None] * steps, steps ** uniform(n)[:, None] / 2
        untouched = (
            ((kind == BEFORE) & (step > cut))
            | ((kind == AFTER) & (step + 1 < cut))
            | ((kind == WINDOW) & ((step + 0.5 - cut).abs() > reach))
        )
        size = (SIZE[moves, None] * ~untouched)[..., None]
        offset = (kind == SHIFT) * (2 * reach).long() * torch.where(cut < steps / 2, 1, -1)
        shifted = noise[torch.arange(n)[:, None], (step + offset) % steps]
        sign = torch.where(kind == MIRROR, -1, 1)[..., None]
        return sign * (1 - size**2).sqrt() * shifted + size * self.problem.normal(n)

    def _log_weight(self, draws: Draws, white: Tensor) -> Tensor:
        """The target's density over that of the Gaussian which the proposals keep."""
        energy = draws.noise.double().square().sum((1, 2)) - white.double().square().sum((1, 2))
        return -(energy + self.sharpness * draws.misfit.square().sum(1)) / 2

    def _jump_sizes(self, old: Draws, new: Draws) -> Tensor:
        climbing_event = self.problem.event is not None and self.sharpness == 1
        heights = [d.margin if climbing_event else -d.misfit.square().sum(1) for d in (old, new)]
        ladder = heights[0].sort().values
        before, after = (
            torch.column_stack([torch.searchsorted(ladder, height).double(), draws.summaries()])
            for height, draws in zip(heights, (old, new), strict=True)
        )
        variance = before.var(0)
        # What is the same in every chain, such as a given step, needs no mixing.
        return ((after - before).square() / variance).clamp(max=9).masked_fill(variance == 0, 2)

    def _adapt(self, moves: Tensor, jumps: Tensor, focus: float) -> None:
        """Minimise the summed correlation times, 1 / mean jump, by multiplicative updates."""
        chosen = torch.nn.functional.one_hot(moves, len(KIND)).double().T
        self._tries = MEMORY * self._tries + chosen.sum(1, keepdim=True)
        self._jumps = MEMORY * self._jumps + chosen @ jumps
        mean_jumps = self._jumps / (self._tries + 3) + 1e-9
        importance = torch.full_like(jumps[0], 1 / (jumps.shape[1] - 1))
        importance[0] = focus
        shares = torch.full_like(self._shares, 1 / len(KIND))
        for _ in range(8):
            shares = shares * (mean_jumps @ (importance / (shares @ mean_jumps + 0.02) ** 2)).sqrt()
            shares = shares / shares.sum()
        self._shares = (1 - EXPLORATION) * shares + EXPLORATION / len(KIND)
        if self._tries.sum() > 4 * len(moves):  # the first shares are mostly noise
            self.tiny_share = max(self.tiny_share, float(shares[(SIZE > 0) & (SIZE < 0.02)].sum()))
