"""One case's sampling problem: a pure function from noise to trajectories in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError, whole_number
from dynflow.core.paths import GaussianPath
from dynflow.trajectories.block import Solve
from dynflow.trajectories.encoding import Encoding
from dynflow.trajectories.forecaster import Forecaster

LONGEST_TRAJECTORY = 10**7  # steps


@dataclass(frozen=True)
class Scenario:
    forecasters: Sequence[Forecaster]
    encoding: Encoding
    frame: xr.Dataset  # the time axis, forcing and parameters
    conditions: Tensor  # (1, length, c)
    known: Tensor  # (1, k, d): the states that the rollout starts from
    known_values: dict[str, Tensor]  # the same steps as the user gave them, each (k, *field)
    observed: dict[str, Tensor] | None  # all other observations, each (length, *field), else NaN
    first_free: int  # events cover the steps from here on

    @classmethod
    def of(
        cls,
        forecasters: Sequence[Forecaster],
        encoding: Encoding,
        given: xr.Dataset | None,
        *,
        window: int,
        length: int | None,
        lead: int | None,
        exact: bool,
        **drivers: Any,
    ) -> "Scenario":
        """`given` is one case, (1, time, ...). Unless `exact`, its values carry an error."""
        states, values = torch.zeros(1, 0, encoding.size), {}
        if given is not None:
            states = encoding.encode(given)
            values = {str(name): torch.tensor(v.values[0]) for name, v in given.data_vars.items()}
        seen = [v.reshape(len(v), -1).isfinite().any(1).nonzero() for v in values.values()]
        last = max((int(steps.max()) + 1 for steps in seen if len(steps)), default=0)
        if given is not None and not last:
            raise DynflowError("a case in given has no observed value: leave it out")
        leading = int(states[0].isfinite().all(1).cumprod(0).sum())
        length = _length(length, lead, window, last, leading, states.shape[1])

        # A whole-window model cannot start from given steps: it has to match them.
        known = leading if exact and forecasters[0].architecture.context else 0
        observed = None
        if last > known:
            observed = {
                name: v.new_full((length, *v.shape[1:]), np.nan) for name, v in values.items()
            }
            for name, v in values.items():
                observed[name][known:last] = v[known:last]
        frame = encoding.frame(length, given=given, **drivers)
        return cls(
            forecasters,
            encoding,
            frame,
            encoding.conditions(frame),
            states[:, :known],
            {name: v[:known] for name, v in values.items() if known},
            observed,
            first_free=leading if lead is None else last,
        )

    @property
    def length(self) -> int:
        return self.conditions.shape[1]

    @property
    def path(self) -> GaussianPath:
        return self.forecasters[0].path

    @property
    def noise_shape(self) -> tuple[int, int]:
        """(steps, d). With several members, an extra first step picks the member."""
        steps = self.forecasters[0].noise_steps(self.known.shape[1], self.length)
        return steps + (len(self.forecasters) > 1), self.encoding.size

    @property
    def members(self) -> list["Scenario"]:
        """The same problem under each member of the model alone."""
        return [replace(self, forecasters=[forecaster]) for forecaster in self.forecasters]

    @property
    def by_flows(self) -> "Scenario":
        """The same problem with no atlas, which has no field to guide or to solve as an SDE."""
        return replace(self, forecasters=[member.unsettled() for member in self.forecasters])

    def run(self, noise: Tensor, solve: Solve | None = None) -> dict[str, Tensor]:
        """Standard normal noise, (n, *noise_shape) -> each variable, (n, length, *field)."""
        known, count = self.known.expand(len(noise), -1, -1), len(self.forecasters)
        if count == 1:
            states = self.forecasters[0](noise, known, self.conditions, solve)
        else:
            chosen = (torch.special.ndtr(noise[:, 0, 0]) * count).long().clamp(max=count - 1)
            states = noise.new_empty(len(noise), self.length, self.encoding.size)
            for member in chosen.unique().tolist():
                rows = chosen == member
                forecaster = self.forecasters[member]
                states[rows] = forecaster(noise[rows, 1:], known[rows], self.conditions, solve)
        values = self.encoding.decode(states, self.frame)
        for name, given in self.known_values.items():  # as given, with no rounding on the way
            head = given.where(given.isfinite(), values[name][:, : len(given)])
            values[name] = torch.cat([head, values[name][:, len(given) :]], 1)
        return values

    def to_dataset(self, values: Mapping[str, Any]) -> xr.Dataset:
        return self.encoding.to_dataset(values, self.frame)


def _length(
    length: int | None, lead: int | None, window: int, last: int, leading: int, given: int
) -> int:
    """`last` steps reach the last observation, `leading` are complete, `given` were passed."""
    if length is not None and lead is not None:
        raise DynflowError("give either length= or lead=, not both")
    if lead is not None:
        length = last + whole_number("lead", lead)
    elif length is None:
        length = max(window, given)
    if whole_number("length", length) < last or length == leading:
        raise DynflowError(
            f"given already holds {last} steps, and length={length} counts them: "
            "give a greater length, or lead= for the steps after them"
        )
    if length > LONGEST_TRAJECTORY:
        raise DynflowError(
            f"length={length} is past the limit: ask for at most {LONGEST_TRAJECTORY}"
        )
    return length
