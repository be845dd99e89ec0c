"""Conditioning on scattered or partial observations, by tempering their likelihood."""

import math
from collections.abc import Mapping

import torch
from scipy.optimize import brentq
from torch import Tensor

from dynflow.core.errors import DynflowError
from dynflow.guidance.events import Values
from dynflow.guidance.moves import Mover
from dynflow.guidance.problem import Draws

TOLERANCE = 0.1  # for an exact observation, as a share of the typical change in one step
MAX_SIZE = 4096  # of the noise, and of the observations: the linearisation is cubic in both
MAX_SWEEPS = 8  # a stage
WORST_MISFIT = 3.0  # root mean square, in errors, past which observations count as unmatched
FEWEST_FAMILIES = 30


class Observations:
    """Observed values, each variable as (time, *field) with NaN elsewhere, and Gaussian errors.

    A variable without an error is matched to a small tolerance, which is measured on the `typical`
    trajectories, and then takes the observed values exactly.
    """

    def __init__(self, observed: Values, errors: Mapping[str, float], typical: Values) -> None:
        self.exact = {name for name in observed if name not in errors}
        self.masks, self.targets, self.errors = {}, {}, {}
        for name, target in observed.items():
            mask = target.isfinite() & typical[name].isfinite().any(0)
            self.masks[name], self.targets[name] = mask, target[mask].double()
            self.errors[name] = errors.get(name) or _tolerance(typical[name])

    def __call__(self, values: Values) -> tuple[Values, Tensor]:
        values, misfits = dict(values), []
        for name, mask in self.masks.items():
            misfits.append((values[name][:, mask] - self.targets[name]) / self.errors[name])
            if name in self.exact:
                values[name] = values[name].clone()
                values[name][:, mask] = self.targets[name].to(values[name].dtype)
        return values, torch.cat(misfits, 1).nan_to_num(torch.inf, torch.inf, torch.inf)


def _tolerance(typical: Tensor) -> float:
    change = typical.diff(dim=1) if typical.shape[1] > 1 else typical - typical.flip(0)
    change = change[change.isfinite() & (change != 0)].double()
    return TOLERANCE * float(change.square().mean().sqrt()) if len(change) else 1e-6


def assimilate(mover: Mover, n: int) -> tuple[Draws, Tensor] | None:
    """n chains in the posterior, and the family of each (sequential Monte Carlo).

    The likelihood's power, or sharpness, rises from 0 to 1 in stages that each keep half of the
    effective number. Members of a family share an ancestor, and so may be correlated. None means
    that the budget ended first.
    """
    problem = mover.problem
    chains = problem.evaluate(problem.normal(n))
    size = math.prod(problem.noise_shape)
    if max(size, chains.misfit.shape[1]) > MAX_SIZE:
        raise DynflowError(
            f"scattered observations are limited to {MAX_SIZE:,} values, in trajectories driven by"
            f" {MAX_SIZE:,} random numbers; these are {chains.misfit.shape[1]:,} and {size:,}:"
            " shorten given and length, or start given after its last gap"
        )
    for _ in range(math.ceil(2 * size / n)):
        others = problem.evaluate(problem.normal(n))
        mover.frame.learn(others.noise - chains.noise, others.misfit - chains.misfit)
    ancestors, mover.sharpness = [torch.arange(n)], 0.0
    while mover.sharpness < 1:
        energy = chains.misfit.square().sum(1) / 2
        if not energy.isfinite().any():
            raise DynflowError("the model diverges before the observations: shorten given")
        energy = (energy - energy.min()).clamp(max=1e300)
        rise = _next_rise(energy, 1 - mover.sharpness)
        growth = math.log1p(rise / (mover.sharpness or rise))
        mover.sharpness = min(1.0, mover.sharpness + rise * (1 + 1e-9))
        stages_ahead = 1 - 1.5 * math.log(mover.sharpness) / growth
        rows = problem.resample((-rise * energy).exp(), n)
        chains, ancestors = chains[rows], [line[rows] for line in ancestors] + [torch.arange(n)]
        problem.budget.bar.set_postfix_str(f"observations at {mover.sharpness:.0e}", refresh=False)
        mover.frame.update(chains.noise, chains.misfit, mover.sharpness)
        travelled = torch.zeros(())
        for sweep in range(1, MAX_SWEEPS + 1):
            if problem.budget.left < n:
                return None
            travelled = travelled + mover.sweep(chains, -math.inf)
            mixed = min(travelled[0], travelled[1:].mean()) > 1
            if mixed or (sweep + 1) * n * stages_ahead > problem.budget.left:
                break
    _check_match(chains)
    # The oldest ancestors that are still many enough to estimate a variance from.
    many = (line for line in ancestors if n**2 >= FEWEST_FAMILIES * line.bincount().square().sum())
    return chains, next(many, ancestors[-1])


def _next_rise(energy: Tensor, most: float) -> float:
    def surplus(log_rise: float) -> float:
        weights = (-math.exp(log_rise) * energy).exp()
        return float(weights.sum() ** 2 / weights.square().sum() - (energy < 1e300).sum() / 2)

    if surplus(math.log(most)) >= 0:
        return most
    return math.exp(brentq(surplus, -200, math.log(most), xtol=0.01))


def _check_match(chains: Draws) -> None:
    misfit = float(chains.misfit.square().mean().sqrt())
    if misfit > WORST_MISFIT:
        raise DynflowError(
            f"the model's trajectories miss the observations by {misfit:.3g} times their error:"
            " check their units, or allow a larger error with observation_std"
        )
