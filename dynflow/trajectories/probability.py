"""What `Surrogate.probability` returns, and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dynflow.guidance.events import Event, is_whole, tensors
from dynflow.trajectories.clock import SECONDS_IN, Clock, label


@dataclass(frozen=True)
class Chance:
    """One case's probability. If the event was not reached it is 0, and `failure` says more."""

    estimate: float
    low: float
    high: float
    method: str
    members: list[float]  # each member's own estimate
    times: np.ndarray  # of the steps that the event covers
    conditional: bool
    failure: str

    @property
    def steps(self) -> int:
        return len(self.times)


@dataclass(frozen=True, repr=False)
class Probability:
    """The model's probability of an event, with a 95% interval for the sampling error.

    `estimate`, `low` and `high` are floats, or arrays along `case` if several cases were given.
    """

    event: str
    cases: Sequence[Chance]
    clock: Clock
    evaluations: int
    in_training: tuple[int, int] | None  # spans of the training data in the event, and in all

    @property
    def estimate(self) -> Any:
        return _by_case([case.estimate for case in self.cases])

    @property
    def low(self) -> Any:
        return _by_case([case.low for case in self.cases])

    @property
    def high(self) -> Any:
        return _by_case([case.high for case in self.cases])

    def __repr__(self) -> str:
        lines = [("event", self.event)]
        for number, case in enumerate(self.cases):
            lines += [("case", str(number))] * (len(self.cases) > 1) + self._describe(case)
        if self.in_training:
            hits, spans = self.in_training
            unconditional = ", whatever came before" * self.cases[0].conditional
            count = f"{hits:,} of {spans:,} separate spans ({hits / spans:.3g}){unconditional}"
            lines.append(("training data", count))
        methods = " and ".join(sorted({case.method for case in self.cases}))
        lines.append(("method", f"{methods}, {self.evaluations:,} trajectories"))
        note = "This figure is the model's: its interval covers sampling error, not model error."
        return "\n".join([*(f"{name:<14} {text}" for name, text in lines), note])

    def _describe(self, case: Chance) -> list[tuple[str, str]]:
        digits = 3 if case.high - case.low > 0.005 * case.high else 5
        estimate, low, high = (f"{p:.{digits}g}" for p in (case.estimate, case.low, case.high))
        lines = [("probability", case.failure or f"{estimate} (95% interval {low} to {high})")]
        if len(case.members) > 1:
            lines.append(("members", f"{min(case.members):.3g} to {max(case.members):.3g}"))
        span = f"{case.steps} step{'s' * (case.steps > 1)} ({self._duration(case.steps)})"
        if case.conditional:
            span += f", {label(case.times[0])} to {label(case.times[-1])}"
            period = "none: the figure is conditional on the given steps"
        elif case.estimate:
            middle, short, long = (
                self._duration(case.steps / p) if p else "no limit"
                for p in (case.estimate, case.high, case.low)
            )
            period = f"{middle} ({short} to {long})"
        else:
            period = f"over {self._duration(case.steps / case.high)}"
        return [*lines, ("time span", span), ("return period", period)]

    def _duration(self, steps: float) -> str:
        if self.clock.step_seconds is None:
            unit = str(self.clock.attrs.get("units", "1"))
            count, unit = steps * self.clock.step, "time units" if unit == "1" else unit
        else:
            seconds = steps * self.clock.step_seconds
            units = ("year", "month", "day", "hour", "minute")
            unit = next((unit for unit in units if seconds >= 1.99 * SECONDS_IN[unit]), "second")
            count, unit = seconds / SECONDS_IN[unit], unit + "s"
        return f"{float(f'{count:.3g}'):,.12g} {unit}"


def _by_case(values: list[float]) -> float | xr.DataArray:
    return values[0] if len(values) == 1 else xr.DataArray(values, dims="case")


def count_in(training: xr.Dataset, event: Event) -> tuple[int, int] | None:
    """Of the data's spans that lie end to end and have no gap: those in the event, and all."""
    steps = event.layout.sizes["time"]
    end = training.sizes["time"] // steps * steps
    if not end:
        return None
    spans = {
        name: data[:, :end].reshape(-1, steps, *data.shape[2:])
        for name, data in tensors(training[list(event.layout.data_vars)]).items()
    }
    whole = is_whole(spans)
    if not whole.any():
        return None
    inside, _ = event.test({name: data[whole] for name, data in spans.items()})
    return int(inside.sum()), len(inside)
