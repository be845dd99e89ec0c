"""The paper's event guidance (Finzi et al. 2023). It only approximates p(x | event).

The score gains the gradient of log sigmoid(1.6 C(x_hat) / sd). C is the event's margin, x_hat the
denoised estimate, and sd^2 = grad C' Cov grad C, with Cov = sigma^2 / alpha  d x_hat / dx.
The gradient treats sd as a constant.

A model that draws block after block has one block in flight at a time. C then completes the
trajectory with residuals of zero, and sd^2 gains their variance, |dC / d residual|^2.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from dynflow.core.paths import Field, GaussianPath
from dynflow.core.progress import progress_bar
from dynflow.core.rows import per_row, row_sum
from dynflow.core.solvers import Solver, transport
from dynflow.guidance.events import Event, Values, concat

Solve = Callable[[Field, Tensor, Any], Tensor]  # (a block's field, noise, cond) -> its residual
Run = Callable[[Tensor, Solve], Values]
# (x_hat, the rows that it belongs to) -> C, dC / dx_hat, and the variance of C from later blocks
Constraint = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]

PROBIT = 1.6  # sigmoid(1.6 z) is close to the normal distribution function
FAINT = 0.1  # alpha / sigma, below which a network's Jacobian is mostly error
FEW_BLOCKS = 4
ROWS = 1000  # at a time, since gradients hold a whole rollout in memory


def guided_field(field: Field, path: GaussianPath, constraint: Constraint) -> Field:
    """The field with guidance added. Its `cond` is the pair (the field's own, row numbers)."""

    def guided(x: Tensor, t: Tensor, cond: Any) -> Tensor:
        own, rows = cond
        s = path.schedule(per_row(t, x))
        alpha = s.alpha.maximum(1e-3 * s.sigma)
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            velocity = field(x, t, own)
            denoised = s.denoised(x, velocity)
            # Where the signal is faint, take the Jacobian of standard normal data.
            normal = alpha / s.spread**2 * (x - x.detach()) + denoised.detach()
            denoised = torch.where(s.alpha < FAINT * s.sigma, normal, denoised)
            margin, slope, later = constraint(denoised.detach(), rows)
            (pull,) = torch.autograd.grad(denoised, x, slope)
        shift = s.sigma**2 / alpha * pull  # Cov grad C
        # A learned Cov need not be positive. Its eigenvalues are at most about its size.
        variance = (row_sum(slope * shift).abs() + later).maximum(shift.square().flatten(1).mean(1))
        steepness = PROBIT / (variance + 1e-30).sqrt()
        strength = per_row(steepness * torch.sigmoid(-steepness * margin), x)
        return velocity.detach() + s.cross / s.sigma * (strength * shift).nan_to_num(0, 0, 0)

    return guided


@torch.no_grad()
def sample(
    run: Run, noise: Tensor, event: Event, path: GaussianPath, solver: Solver, generator: Generator
) -> Values:
    """Guided trajectories. `run(noise, solve)` must call `solve` once a block, in order."""
    blocks = 0

    def count(field: Field, block: Tensor, cond: Any) -> Tensor:
        nonlocal blocks
        blocks += 1
        return block

    def solve(guide: _Guide, field: Field, block: Tensor, cond: Any) -> Tensor:
        seed, rows = int(torch.randint(2**62, (), generator=generator)), torch.arange(len(block))
        guided = guided_field(field, path, guide.constraint(block))
        guide.drawn.append(transport(guided, path, block, (cond, rows), solver, seed))
        bar.update()
        return guide.drawn[-1]

    event.calibrate(run(torch.randn(256, *noise.shape[1:], generator=generator), count))
    batches = noise.split(ROWS)
    with progress_bar("guiding", len(batches) * blocks, unit=" blocks") as bar:
        return concat([run(z, partial(solve, _Guide(run, z, event, blocks))) for z in batches])


class _Guide:
    """The event's margin as a function of the next block, given the blocks already `drawn`."""

    def __init__(self, run: Run, noise: Tensor, event: Event, blocks: int) -> None:
        self.run, self.noise, self.event, self.blocks = run, noise, event, blocks
        self.drawn: list[Tensor] = []

    def constraint(self, block: Tensor) -> Constraint:
        """Each exact value costs a rollout, so the later of many blocks use a tangent plane."""
        if not self.drawn or self.blocks <= FEW_BLOCKS:
            return self._exact
        return partial(_tangent, *self._exact(torch.zeros_like(block), torch.arange(len(block))))

    @torch.enable_grad()
    def _exact(self, block: Tensor, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        later = [torch.zeros_like(block) for _ in range(self.blocks - len(self.drawn) - 1)]
        free = [part.requires_grad_() for part in [block.clone(), *later]]
        residuals = iter([*(part[rows] for part in self.drawn), *free])
        _, margin = self.event(self.run(self.noise[rows], lambda *_: next(residuals)))
        gradients = torch.autograd.grad(margin.sum(), free, materialize_grads=True)
        slope, *others = (gradient.nan_to_num(0, 0, 0) for gradient in gradients)
        variance = sum((row_sum(other.square()) for other in others), block.new_zeros(len(block)))
        return margin.detach().to(block), slope, variance


def _tangent(
    margin: Tensor, slope: Tensor, later: Tensor, block: Tensor, rows: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return margin[rows] + row_sum(slope[rows] * block), slope[rows], later[rows]
