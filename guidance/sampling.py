"""Exact conditional samples and probabilities: which method to use, and for how long."""

import math
from dataclasses import dataclass

import torch

from dynflow.core.errors import DynflowError, unknown
from dynflow.guidance.estimates import Estimate, effective_number
from dynflow.guidance.moves import Mover
from dynflow.guidance.observations import assimilate
from dynflow.guidance.problem import LAST_LEVEL, Draws, Problem
from dynflow.guidance.splitting import MAX_SWEEPS, Population, Survey, climb

METHODS = ("auto", "rejection", "splitting")
FIRST_CHAINS = 1000  # half as many for few samples. This run shows what later ones will cost
MOST_CHAINS = 4000  # in one run, unless more samples than this are wanted
# Plain draws for each chain. Where only tiny moves work, as in a chaotic system, the event is many
# thin sheets that chains cannot cross between. Only plain draws find them, so more are made.
DRAWS, DRAWS_FOR_SHEETS = 20, 120
CHECK_EVERY = 8  # sweeps, whether moving the samples still makes them more independent

# What is aimed at, and spent on it, when no budget is given.
EFFECTIVE_SHARE = 0.35
RELATIVE_ERROR, SAMPLES_RELATIVE_ERROR = 0.07, 0.2  # of a probability alone, and beside samples
PLAIN_HITS, PLAIN_TRIALS = 1000, 10_000
PATIENCE = 100_000  # plain draws, for an event that is common or that gives nothing to climb
EVALUATIONS, EVALUATIONS_A_SAMPLE = 300_000, 500
REJECTION_A_SAMPLE = 150  # draws, past which splitting is cheaper


@dataclass
class Outcome:
    """`draws` are unweighted and all in the event. `failure` says why there are none."""

    estimate: Estimate
    interval: tuple[float, float]
    method: str
    draws: Draws | None = None
    effective: float = 0.0
    failure: str = ""


def sample(problem: Problem, n: int, method: str = "auto") -> Outcome:
    """n samples of p(x | event, observations), or an error that says how near they came."""
    search = _Search(problem, method, EVALUATIONS + EVALUATIONS_A_SAMPLE * n, keep=n)
    survey = search.survey(hits=n, affordable=PATIENCE / 2 + REJECTION_A_SAMPLE * n)
    if survey and survey.hits >= n:
        estimate, draws = survey.estimate, Draws.concat(survey.found)[:n]
        return Outcome(estimate, estimate.interval, "rejection", draws, n)
    if survey:
        raise DynflowError(search.too_rare_to_reject(survey, n))
    reserve = min(n * MAX_SWEEPS / 2, problem.budget.left / 4)
    if not search.first_run():
        raise DynflowError(search.outcome().failure)
    precise = search.chains_for(SAMPLES_RELATIVE_ERROR)
    search.another_run(max(n / 2 - search.chains, precise), reserve)
    while True:
        draws, effective = search.harvest(n)
        wanting = EFFECTIVE_SHARE * n / effective - 1
        if wanting <= 0 or not search.another_run(1.5 * wanting * search.chains, reserve, True):
            outcome = search.outcome()
            outcome.draws, outcome.effective = draws, effective
            return outcome


def probability(problem: Problem, method: str = "auto") -> Outcome:
    """P(event | observations). A budget is spent whole, on a narrower interval."""
    search, limited = _Search(problem, method, EVALUATIONS, keep=0), problem.budget.limited
    if survey := search.survey(hits=PLAIN_HITS, affordable=2 * PATIENCE):
        survey.extend(math.inf if limited and survey.hits else PLAIN_TRIALS)
        failure = "" if survey.hits else search.too_rare_to_reject(survey, 1)
        return Outcome(survey.estimate, survey.estimate.interval, "rejection", failure=failure)
    going = search.first_run()
    while going:
        going = search.another_run(math.inf if limited else search.chains_for(RELATIVE_ERROR))
    return search.outcome()


class _Search:
    """Independent runs towards the conditions, and what they have found together."""

    def __init__(self, problem: Problem, method: str, evaluations: float, keep: int) -> None:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        if method == "rejection" and problem.observe:
            raise DynflowError("rejection cannot match scattered observations: leave method out")
        self.problem, self.budget, self.method = problem, problem.budget, method
        self.evaluations, self.keep = evaluations, keep
        self.mover = Mover(problem)
        self.most_chains = min(MOST_CHAINS, 4 * problem.batch)  # chains hold whole trajectories
        affordable = self.budget.allowance / 150  # evaluations a chain, for about 1e-5
        usual = FIRST_CHAINS / 2 if 0 < keep < FIRST_CHAINS / 2 else FIRST_CHAINS
        self.first_chains = int(max(64, min(usual, self.most_chains, affordable)))
        self.first_survey = Survey(problem, max(keep, self.first_chains), self.first_chains)
        self.runs: list[Population] = []
        self.sizes: list[int] = []  # of each run, its chains
        self.weights: list[float] = []  # and its plain draws, if it makes any
        self.cost = 0.0  # evaluations a chain, in the next run
        self.draws = 0.0  # of which plain draws

    @property
    def chains(self) -> int:
        return sum(self.sizes)

    @property
    def left(self) -> float:
        return self.budget.left if self.budget.limited else self.evaluations - self.budget.spent

    @property
    def estimate(self) -> Estimate:
        found = [run.estimate if run.arrived else Estimate(0, 0, 0) for run in self.runs]
        return Estimate.pooled(found, self.weights)

    def chains_for(self, relative_error: float) -> float:
        """The further chains that this precision needs, with some to spare."""
        return 1.3 * self.chains * ((self.estimate.relative_error / relative_error) ** 2 - 1)

    def survey(self, hits: int, affordable: float) -> Survey | None:
        """Draw plainly until there are so many hits, if they take under `affordable` draws.

        Returns the draws, even if the budget ended first, or None to go on to chains.
        """
        if self.problem.observe:
            return None
        survey, trials = self.first_survey, DRAWS * self.first_chains
        enough = self.first_chains / 2 if self.method == "splitting" else hits
        survey.extend(min(trials, self.budget.allowance / 4), enough)
        if self.method == "splitting":
            return None
        if self.method == "rejection":
            survey.extend(math.inf if self.budget.limited else PATIENCE, hits=1)
            affordable = math.inf if self.budget.limited else 100 * self.evaluations
        if self.keep:  # fewer hits still give a probability, but not the samples
            affordable = min(affordable, survey.trials + 0.8 * self.budget.left)
        if survey.hits >= hits or hits * survey.trials < affordable * survey.hits:
            survey.extend(math.inf, hits)
            return survey
        return survey if self.method == "rejection" else None

    def first_run(self) -> bool:
        survey = self.first_survey
        if not self.problem.observe and not len(survey.start().draws):  # nothing to climb
            survey.extend(math.inf if self.budget.limited else PATIENCE, hits=10)
        run = self._run(self.first_chains, survey, patient=self.method == "splitting")
        if run is None:
            raise DynflowError("the budget ended before the observations were matched: raise it")
        self._add(run, self.first_chains, survey)
        if survey.trials:
            sheets = self.mover.tiny_share > 0.4
            self.draws = max(survey.trials / self.first_chains, DRAWS_FOR_SHEETS * sheets)
        self.cost = self.draws + (self.budget.spent - survey.trials) / self.first_chains
        return run.arrived

    def another_run(self, chains: float, reserve: float = 0, insist: bool = False) -> bool:
        """Add up to so many chains, if they are worth a run and the budget covers them."""
        if chains <= 0 or (chains < self.first_chains / 2 and not insist):
            return False
        most = min((self.left - reserve) / self.cost, max(self.most_chains, self.keep))
        size = int(min(max(chains, self.first_chains), most))
        if size < self.first_chains / 4:
            return False
        spent, survey = self.budget.spent, Survey(self.problem, size, size)
        if not self.problem.observe:
            survey.extend(math.ceil(self.draws * size))
        run = self._run(size, survey, patient=True)
        if run is None or (not run.arrived and self.budget.left < size):
            return False  # cut short by the budget, which says nothing about the event
        if self.runs[0].hurried and run.arrived:  # it only showed the way
            self.runs, self.sizes, self.weights = [], [], []
        self._add(run, size, survey)
        self.cost = (self.budget.spent - spent) / size
        return True

    def _add(self, run: Population, chains: int, survey: Survey) -> None:
        self.runs.append(run)
        self.sizes.append(chains)
        self.weights.append(survey.trials or chains)

    def _run(self, chains: int, survey: Survey, patient: bool) -> Population | None:
        if not self.problem.observe:
            return climb(self.mover, survey.start(), chains, patient)
        mover = Mover(self.problem)
        if (matched := assimilate(mover, chains)) is None:
            return None
        self.mover, (draws, family) = mover, matched
        shares = family.bincount().double() / chains
        certain = Estimate(1.0, 0.0, 1 / float(shares.square().sum()))
        return climb(mover, Population(draws, -math.inf, certain, family, shares), chains, patient)

    def harvest(self, n: int) -> tuple[Draws, float]:
        """n unweighted samples, moved apart within the event, and their effective number."""
        runs = [pair for pair in zip(self.runs, self.weights, strict=True) if pair[0].arrived]
        weights = torch.cat([run.probabilities * weight for run, weight in runs])
        family = torch.cat([run.family * len(runs) + i for i, (run, _) in enumerate(runs)])
        order = family.argsort(stable=True)  # so that resampling keeps as many families as it can
        rows = order[self.problem.resample(weights[order], n)]
        chains, family = Draws.concat([run.draws for run, _ in runs])[rows], family[rows]
        effective = effective_number(chains.summaries(), family)
        # A few chains, each from a family of its own, are independent already.
        for sweep in range(1, 1 + MAX_SWEEPS * (len(family.unique()) < n)):
            if self.budget.left < n:
                break
            self.mover.sweep(chains, LAST_LEVEL, focus=0.1)
            if sweep % CHECK_EVERY == 0:
                summaries = chains.summaries()
                before, effective = effective, effective_number(summaries, family)
                distinct = len(summaries.unique(dim=0)) > 0.995 * n
                if distinct and (effective < 1.05 * before or effective > 0.8 * n):
                    break
        shuffle = torch.randperm(n, generator=self.problem.generator)
        return chains[shuffle], effective_number(chains.summaries(), family)

    def outcome(self) -> Outcome:
        method = "splitting" if self.problem.event else "tempering"
        if (run := self.runs[0]).arrived:
            return Outcome(self.estimate, self.estimate.interval, method)
        bound, survey = run.estimate.interval[1], self.first_survey
        nearest = run.draws if len(run.draws) else survey.misses
        evidence = f"its probability under the model is below {bound:.1g}"
        if survey.trials and len(run.draws):
            evidence += f" by splitting ({survey.estimate.interval[1]:.1g} by plain draws alone)"
        remedy = "raise the budget" if self.budget.left < self.first_chains else "loosen the event"
        failure = f"{self._missed(nearest)}, and {evidence}: {remedy}"
        return Outcome(Estimate(0, 0, 0), (0.0, bound), method, failure=failure)

    def too_rare_to_reject(self, survey: Survey, n: int) -> str:
        bound = f"its probability under the model is below {survey.estimate.interval[1]:.2g}"
        found = f"only {survey.hits:,} of {survey.trials:,} draws were in the event, not {n:,}"
        cause = found if survey.hits else self._missed(survey.misses)
        remedy = "leave method out, or " * (self.method == "rejection") + "raise the budget"
        return f"{cause}, and {bound}: {remedy}"

    def _missed(self, draws: Draws) -> str:
        assert self.problem.event
        nearest = draws[draws.score.argmax()[None]]
        return (
            f"the event was not reached in {self.budget.spent:,} trajectories; the closest margin"
            f" was {self.problem.event.shortfall(nearest.values)}"
        )
