"""The coordinates that describe conditioned samples, and the `case` axis."""

from typing import Any

import numpy as np
import xarray as xr

from dynflow.guidance.sampling import Outcome

DESCRIPTIONS = {
    "event_probability": "the model's probability of the event",
    "event_probability_low": "lower end of its 95% interval",
    "event_probability_high": "upper end of its 95% interval",
    "effective_samples": "number of independent samples that these are worth",
    "event_fraction": "fraction of the samples that are in the event",
    "in_event": "whether the sample is in the event",
    "method": "how the samples were conditioned",
}


def noted(data: xr.Dataset, **notes: Any) -> xr.Dataset:
    """Add scalar coordinates. The user's own variables keep their names."""
    free = {name: note for name, note in notes.items() if name not in data.variables}
    return data.assign_coords(
        {name: ((), note, {"long_name": DESCRIPTIONS[name]}) for name, note in free.items()}
    )


def with_probability(data: xr.Dataset, outcome: Outcome) -> xr.Dataset:
    (low, high), value = outcome.interval, outcome.estimate.value
    return noted(
        data, event_probability=value, event_probability_low=low, event_probability_high=high
    )


def stack(cases: list[xr.Dataset]) -> xr.Dataset:
    """Where the cases' times differ, `time` counts steps and `valid_time` holds each one's own."""
    if not all(case.time.variable.equals(cases[0].time.variable) for case in cases):
        cases = [
            case.assign_coords(valid_time=case.time.variable.to_base_variable()).assign_coords(
                time=("time", np.arange(case.sizes["time"]), {"long_name": "step number"})
            )
            for case in cases
        ]
    notes = [name for name in DESCRIPTIONS if any(name in case.coords for case in cases)]
    if "effective_samples" in notes:  # a case without gaps was drawn plainly
        n = float(cases[0].sizes["sample"])
        cases = [noted(case, method="plain", effective_samples=n) for case in cases]
    cases = [case.reset_coords([name for name in notes if name in case.coords]) for case in cases]
    stacked = xr.concat(
        cases, "case", data_vars="all", coords="different", compat="equals", join="outer"
    )
    return stacked.set_coords(notes)
