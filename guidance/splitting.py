"""Plain draws for common events, and subset simulation in noise space for rare ones.

P(E) = P(score > l1) P(score > l2 | score > l1) ..., where each factor is the share of the states
that Markov chains visit above one level which are also above the next. Chains that descend from
different plain draws are independent, so the spread among these families gives the error.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dynflow.guidance.estimates import Estimate
from dynflow.guidance.moves import Mover
from dynflow.guidance.problem import LAST_LEVEL, Draws, Problem

PILOT = 1024  # draws in a first batch
SURVIVAL = 0.2  # the share of the states at one level that should pass the next
TRAVEL = 5.0  # summed squared jumps of the score's rank at a level; an independent draw is 2
MAX_SWEEPS = 40  # a level
HURRIED_SWEEPS, HURRIED_SURVIVAL = 4, 0.06  # while the event looks out of reach
FLOOR = 1e-10  # the search ends at this probability


class Survey:
    """Independent draws. Keeps the first `keep` that are in the event, and the nearest misses."""

    def __init__(self, problem: Problem, keep: int, chains: int) -> None:
        self.problem, self.keep, self.chains = problem, keep, chains
        self.trials = self.hits = 0
        self.found: list[Draws] = []
        self.misses: Draws

    def extend(self, trials: float, hits: float = math.inf) -> None:
        """Draw until there are so many trials or hits in all, or the budget ends."""
        problem = self.problem
        while self.trials < trials and self.hits < hits:
            expected = (hits - self.hits) * 1.1 * (self.trials + 1) / (self.hits + 1)
            n = min(max(expected, PILOT) if self.trials else PILOT, trials - self.trials)
            n = int(min(math.ceil(min(n, problem.batch)), problem.budget.left)) or int(
                not self.trials
            )
            if not n:
                return
            draws = problem.evaluate(problem.normal(n))
            if self.hits < self.keep:
                self.found.append(draws[draws.inside][: self.keep - self.hits])
            misses = draws[~draws.inside]
            misses = Draws.concat([self.misses, misses]) if self.trials else misses
            self.misses = misses[misses.score.topk(min(self.chains + 1, len(misses))).indices]
            self.trials += n
            self.hits += int(draws.inside.sum())

    @property
    def estimate(self) -> Estimate:
        return Estimate.from_count(self.hits, self.trials)

    def start(self) -> "Population":
        """The best draws, about `chains` of them, each founding a family."""
        draws, level, estimate = Draws.concat(self.found), LAST_LEVEL, self.estimate
        if self.hits < self.chains and len(misses := self.misses):
            level = float(misses.score[min(self.chains - self.hits, len(misses) - 1)])
            draws = Draws.concat([draws, misses[misses.score > level]])
            estimate = Estimate.from_count(len(draws), self.trials)
        shares = torch.full((len(draws),), 1 / self.trials, dtype=torch.float64)
        return Population(draws, level, estimate, torch.arange(len(draws)), shares)


@dataclass
class Population:
    """Weighted draws above a level, and the probability of lying above it."""

    draws: Draws
    level: float
    estimate: Estimate
    family: Tensor  # of each draw
    shares: Tensor  # of each family, in the unconditioned draws that founded the families
    weight: Tensor | None = None  # of each draw, in any unit; None is equal weights
    hurried: bool = False  # whether any level on the way was

    @property
    def probabilities(self) -> Tensor:
        """The estimate, divided among the draws."""
        weight = torch.ones(len(self.draws)) if self.weight is None else self.weight
        return self.estimate.value * weight.double() / weight.sum()

    @property
    def arrived(self) -> bool:
        return len(self.draws) > 0 and bool(self.draws.inside.all())


def climb(mover: Mover, population: Population, chains: int, patient: bool) -> Population:
    """Raise the level until the population is in the event, or return the last one reached.

    Unless `patient`, levels are passed quickly while the event seems to lie below FLOOR.
    """
    problem, founders = mover.problem, population.estimate.trials
    while len(population.draws) and not population.arrived:
        reached = population.estimate.value
        if reached < FLOOR:
            break
        problem.budget.bar.set_postfix_str(f"level at {reached:.0e}", refresh=False)
        rows = problem.resample(population.probabilities, chains)
        seeds = population.draws[rows]
        level = _next_level(seeds, SURVIVAL)
        ahead = _levels_ahead(seeds, level)
        hurried = not patient and reached * SURVIVAL ** (ahead / 2) < FLOOR
        sweeps = HURRIED_SWEEPS if hurried else MAX_SWEEPS
        level = _next_level(seeds, HURRIED_SURVIVAL) if hurried else level
        seeds, passed = _explore(mover, seeds, population.level, level, sweeps, min(ahead, 8))
        if not (alive := passed > 0).any():
            break
        family, shares = population.family[rows][alive], population.shares
        mass = family.bincount(reached * passed[alive] / chains, minlength=len(shares))
        estimate = Estimate.from_families(mass, shares, founders)
        weight, hurried = passed[alive], hurried or population.hurried
        population = Population(seeds[alive], level, estimate, family, shares, weight, hurried)
    return population


def _next_level(seeds: Draws, survival: float) -> float:
    if seeds.inside.double().mean() >= survival / 2:
        return LAST_LEVEL
    return float(seeds.score.quantile(1 - survival, interpolation="lower"))


def _levels_ahead(seeds: Draws, next_level: float) -> float:
    """How many more levels the event needs, if each gains as much as this one."""
    if next_level == LAST_LEVEL:
        return 0
    gain = next_level - float(seeds.score.min())
    return min(max(-next_level / gain, 1), 100) if 0 < gain < math.inf else 1


def _explore(
    mover: Mover, chains: Draws, level: float, next_level: float, sweeps: int, ahead: float
) -> tuple[Draws, Tensor]:
    """For each chain, one of its states above the next level, and the share of them that were."""
    problem, n = mover.problem, len(chains)
    kept, passed = chains[torch.arange(n)], torch.zeros(n, dtype=torch.float64)
    done, travelled = 0, 0.0
    while done < sweeps and travelled < TRAVEL and problem.budget.left >= n:
        travelled += float(mover.sweep(chains, level, focus=3)[0])
        above = chains.score > next_level
        passed += above
        kept.overwrite(above & (problem.uniform(n) * passed < 1), chains)
        done += 1
        if done * n * (ahead + 1) > problem.budget.left:
            break
    return kept, passed / max(done, 1)
