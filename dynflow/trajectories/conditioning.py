"""Samples and probabilities for a model's scenarios, by the samplers of `dynflow.guidance`."""

import math
from collections.abc import Mapping, Sequence

import torch
import xarray as xr
from torch import Generator, Tensor

from dynflow.core.errors import DynflowError, positive_number, unknown, whole_number
from dynflow.core.paths import Field
from dynflow.core.progress import progress_bar
from dynflow.core.seeding import stream
from dynflow.core.solvers import ODESolver, SDESolver, transport
from dynflow.guidance import guided, sampling
from dynflow.guidance.estimates import Estimate
from dynflow.guidance.events import Event, EventLike, Values, concat, make_event
from dynflow.guidance.observations import Observations
from dynflow.guidance.problem import Budget, Problem, batch_size
from dynflow.trajectories.labels import DESCRIPTIONS, noted, stack, with_probability
from dynflow.trajectories.probability import Chance, Probability, count_in
from dynflow.trajectories.scenario import Scenario
from dynflow.trajectories.segments import segments

GUIDANCE: dict[str, ODESolver | SDESolver] = {
    "guidance": ODESolver("midpoint", 16),
    "guidance-sde": SDESolver("euler", 100),
}
METHODS = (*sampling.METHODS, "sde", *GUIDANCE)
TYPICAL = 128  # draws on which an exact observation's tolerance is measured


def sample(
    scenarios: Sequence[Scenario],
    n: int,
    *,
    seed: int,
    event: EventLike | None,
    method: str,
    evaluations: int | None,
    minutes: float | None,
    observation_std: Mapping[str, float] | None,
) -> xr.Dataset:
    """n trajectories a scenario. Several scenarios share the budget, and give a `case` axis."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if event is None and method not in ("auto", "sde"):
        raise DynflowError(f"method={method} needs an event: give event=, or leave method out")
    if event is not None and method == "sde":
        raise DynflowError("method=sde takes no event: leave method out, or use guidance-sde")
    if method not in sampling.METHODS:
        scenarios = [scenario.by_flows for scenario in scenarios]
    errors, cases = _errors(scenarios[0], observation_std), []
    with (
        Budget(*_limits(evaluations, minutes)) as budget,
        progress_bar("cases", len(scenarios), unit=" cases") as bar,
    ):
        for number, scenario in enumerate(scenarios):
            share = budget.share(1 / (len(scenarios) - number))
            case = _Case(scenario, event, errors, stream(seed, number), share)
            cases.append(case.guided(n, method) if method in GUIDANCE else case.exact(n, method))
            bar.update(len(scenarios) > 1)
    return cases[0] if len(cases) == 1 else stack(cases)


def probability(
    scenarios: Sequence[Scenario],
    event: EventLike,
    *,
    seed: int,
    method: str,
    evaluations: int | None,
    minutes: float | None,
    observation_std: Mapping[str, float] | None,
    training: xr.Dataset | None = None,
) -> Probability:
    if method not in sampling.METHODS:
        raise unknown("method for a probability", method, sampling.METHODS)
    if event is None:
        raise DynflowError('a probability needs an event: give one, such as event="max(x) > 2"')
    errors, chances = _errors(scenarios[0], observation_std), []
    with Budget(*_limits(evaluations, minutes)) as budget:
        for number, scenario in enumerate(scenarios):
            share = budget.share(1 / (len(scenarios) - number))
            case = _Case(scenario, event, errors, stream(seed, number), share)
            chances.append(case.chance(method))
    assert case.event
    same_span = len({chance.steps for chance in chances}) == 1
    seen = count_in(training, case.event) if training is not None and same_span else None
    return Probability(case.event.text, chances, scenario.encoding.clock, budget.spent, seen)


class _Case:
    """One scenario in segments, of which the last holds the event."""

    def __init__(
        self,
        scenario: Scenario,
        event: EventLike | None,
        errors: Mapping[str, float],
        generator: Generator,
        budget: Budget,
    ) -> None:
        self.scenario, self.errors = scenario, errors
        self.generator, self.budget = generator, budget
        until = scenario.length if event is None else scenario.first_free
        self.segments = [(0, scenario)] if errors else segments(scenario, until)
        self.last = self.segments[-1][1]
        self.event: Event | None = None
        if event is not None:
            self.event = make_event(event, _layout(self.last), self.last.first_free)

    def exact(self, n: int, method: str) -> xr.Dataset:
        parts, outcomes = [], []
        for number, (first, part) in reversed(list(enumerate(self.segments))):
            event = self.event if part is self.last else None
            if event is None and part.observed is None:
                parts.append((first, _plain(part, n, self.generator, sde=method == "sde")))
                continue
            if method == "sde":
                raise DynflowError("method=sde cannot match scattered observations: leave it out")
            problem = self._problem(part, event, self.budget.share(1 / min(number + 1, 2)))
            outcomes.append(sampling.sample(problem, n, method if event else "auto"))
            assert outcomes[-1].draws
            parts.append((first, outcomes[-1].draws.values))
        data = self.scenario.to_dataset(self._joined(parts, n))
        if outcomes:
            effective = min(outcome.effective for outcome in outcomes)
            data = noted(data, method=outcomes[0].method, effective_samples=float(round(effective)))
        return with_probability(data, outcomes[0]) if self.event else data

    def guided(self, n: int, method: str) -> xr.Dataset:
        scenario, event = self.scenario, self.event
        if scenario.observed is not None:
            raise DynflowError(f"{method} cannot match scattered observations: leave method out")
        if not (event and event.differentiable):
            raise DynflowError(f"{method} needs gradients: write the event as an expression")
        if self.budget.limited:
            raise DynflowError(f"{method} takes a set time: leave evaluations and minutes out")
        parts = []
        for member, count in _members(scenario, n, self.generator):
            noise = torch.randn(count, *member.noise_shape, generator=self.generator)
            solver = GUIDANCE[method]
            parts.append(
                guided.sample(member.run, noise, event, member.path, solver, self.generator)
            )
        order = torch.randperm(n, generator=self.generator)
        values = {name: data[order] for name, data in concat(parts).items()}
        inside = event(values)[0].numpy()
        data = noted(scenario.to_dataset(values), method=method, event_fraction=inside.mean())
        data = data.assign_coords(
            in_event=("sample", inside, {"long_name": DESCRIPTIONS["in_event"]})
        )
        plain = self._problem(scenario, event, self.budget)
        return with_probability(data, sampling.probability(plain))

    def chance(self, method: str) -> Chance:
        # Observations weigh the members, so they can be taken one by one only without any.
        members = self.last.members if self.last.observed is None else [self.last]
        outcomes = []
        for number, member in enumerate(members):
            share = self.budget.share(1 / (len(members) - number))
            outcomes.append(sampling.probability(self._problem(member, self.event, share), method))
        failed = [outcome for outcome in outcomes if outcome.failure]
        estimate = Estimate.pooled([outcome.estimate for outcome in outcomes], [1] * len(outcomes))
        low, high = estimate.interval if estimate.value else (0.0, 0.0)
        scenario = self.scenario
        return Chance(
            estimate.value,
            low,
            min(high + sum(outcome.interval[1] for outcome in failed) / len(outcomes), 1.0),
            method=" and ".join(sorted({outcome.method for outcome in outcomes})),
            members=[outcome.estimate.value for outcome in outcomes],
            times=scenario.frame.time.values[scenario.first_free :],
            conditional=scenario.known.shape[1] > 0 or scenario.observed is not None,
            failure="" if estimate.value else failed[0].failure,
        )

    def _problem(self, scenario: Scenario, event: Event | None, budget: Budget) -> Problem:
        problem = Problem(scenario.run, scenario.noise_shape, self.generator, budget, event)
        problem.batch = _batch(scenario)
        if scenario.observed is not None:
            typical = _plain(scenario, TYPICAL, self.generator)
            problem.observe = Observations(scenario.observed, self.errors, typical)
        return problem

    def _joined(self, parts: Sequence[tuple[int, Values]], n: int) -> Values:
        scenario = self.scenario
        if self.segments[0][1] is scenario:
            return parts[0][1]
        assert scenario.observed
        values = {}
        for name, observed in scenario.observed.items():
            whole = observed.to(parts[0][1][name].dtype).repeat(n, *[1] * observed.ndim)
            if (head := scenario.known_values.get(name)) is not None:
                whole[:, : len(head)] = head
            for first, part in parts:
                whole[:, first : first + part[name].shape[1]] = part[name]
            values[name] = whole
        return values


@torch.no_grad()
def _plain(scenario: Scenario, n: int, generator: Generator, sde: bool = False) -> Values:
    """Independent draws. With the ODE, the first k of them do not depend on n."""

    def by_sde(field: Field, noise: Tensor, cond: Tensor) -> Tensor:
        seed = int(torch.randint(2**62, (), generator=generator))
        return transport(field, scenario.path, noise, cond, SDESolver(), seed)

    shape, parts = scenario.noise_shape, []
    rows = _batch(scenario)
    with progress_bar("sampling", n, unit=" trajectories") as bar:
        for first in range(0, n, rows):
            count = min(rows, n - first)
            size = count * math.prod(shape)
            # torch makes normal numbers 16 at a time, and an uneven end would change the last ones.
            noise = torch.randn(size + -size % 16, generator=generator)[:size].view(count, *shape)
            parts.append(scenario.run(noise, by_sde if sde else None))
            bar.update(count)
    return concat(parts)


def _batch(scenario: Scenario) -> int:
    return batch_size(scenario.length * scenario.encoding.cells)


def _layout(scenario: Scenario) -> xr.Dataset:
    """One trajectory, which shows an event the names, coordinates and missing cells."""
    with torch.no_grad():
        return scenario.to_dataset(scenario.run(torch.zeros(1, *scenario.noise_shape)))


def _members(scenario: Scenario, n: int, generator: Generator) -> list[tuple[Scenario, int]]:
    members = scenario.members
    counts = torch.randint(len(members), (n,), generator=generator).bincount().tolist()
    return [(member, count) for member, count in zip(members, counts, strict=False) if count]


def _limits(evaluations: int | None, minutes: float | None) -> tuple[int | None, float | None]:
    return (
        None if evaluations is None else whole_number("evaluations", evaluations),
        None if minutes is None else positive_number("minutes", minutes),
    )


def _errors(scenario: Scenario, observation_std: Mapping[str, float] | None) -> dict[str, float]:
    """The errors that are not zero."""
    errors = {}
    for name, error in (observation_std or {}).items():
        if name not in scenario.encoding.variables:
            raise unknown("variable in observation_std", name, scenario.encoding.variables)
        if error != 0:
            errors[name] = positive_number(f"observation_std of {name}", error)
    if errors and scenario.observed is None:
        raise DynflowError("observation_std is the error of given values: add given=")
    return errors
