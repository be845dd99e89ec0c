"""Cutting a case with scattered observations into independent, and much smaller, problems."""

from dataclasses import replace

import torch

from dynflow.trajectories.scenario import Scenario


def segments(scenario: Scenario, until: int) -> list[tuple[int, Scenario]]:
    """Each segment, after the step of the case at which it begins. No cut is made after `until`.

    The model forgets all but its context, so what comes after that many exact and complete steps
    is independent of what came before. Segments overlap, and leave out steps that are observed.
    """
    context = scenario.forecasters[0].architecture.context
    if scenario.observed is None or not context:
        return [(0, scenario)]
    values = {name: data.clone() for name, data in scenario.observed.items()}
    for name, head in scenario.known_values.items():
        values[name][: len(head)] = head
    if set(values) != set(scenario.encoding.variables):
        return [(0, scenario)]
    states = scenario.encoding.encode(scenario.to_dataset({k: v[None] for k, v in values.items()}))
    complete = states[0].isfinite().all(1).tolist()

    def part(first: int, free: int, end: int) -> tuple[int, Scenario]:
        observed = {name: data[first:end].clone() for name, data in values.items()}
        for data in observed.values():
            data[: free - first] = torch.nan
        return first, replace(
            scenario,
            frame=scenario.frame.isel(time=slice(first, end)),
            conditions=scenario.conditions[:, first:end],
            known=states[:, first:free],
            known_values={name: data[first:free] for name, data in values.items() if free > first},
            observed=observed if any(data.isfinite().any() for data in observed.values()) else None,
            first_free=scenario.first_free - first,
        )

    parts, run, closed = [], 0, False
    free = scenario.known.shape[1]
    first = max(free - context, 0)
    for step in range(free, scenario.length):
        if closed and (not complete[step] or step == until):
            first, free, closed = step - context, step, False
        run = run + 1 if complete[step] else 0
        if not closed and run == context and step < until:
            parts.append(part(first, free, step + 1))
            closed = True
    return parts if closed else [*parts, part(first, free, scenario.length)]
