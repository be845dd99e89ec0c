"""From scores to plain words.

Every check has one rule. It passes when its estimate is within bounds, fails when its whole 95%
interval is outside them, and is unclear otherwise, or when the data are too short to tell.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

_ENOUGH_BLOCKS = 8
_WIDEST = 4  # times the wanted range: a wider interval says nothing


class Check(NamedTuple):
    score: str  # a variable of the scores, with a `bound` dimension
    least: float
    most: float
    fault: str  # what a failure means
    finding: Callable[[xr.DataArray], str]  # words for the worst entry, before its value
    form: str  # the format of its value


def _below_mark(x: xr.DataArray, mark: str) -> str:
    return (
        f"{x['variable'].item()}, share below the {100 * x[mark].item():g}% quantile of the "
        "training data, model minus data"
    )


CHECKS = {
    "forecast skill": Check(
        "crps_ratio",
        *(0, 1),
        "a baseline forecasts better",
        lambda x: f"CRPS over that of {x['baseline'].item()}, the closest baseline",
        ".3f",
    ),
    "interval coverage": Check(
        "coverage_90",
        *(0.85, 0.95),
        "its forecast intervals do not hold what they claim",
        lambda x: f"{x['variable'].item()}, share of outcomes inside the 90% intervals",
        ".1%",
    ),
    "forecast bias": Check(
        "mean_rank",
        *(0.45, 0.55),
        "its forecasts are biased",
        lambda x: f"{x['variable'].item()}, mean rank of the outcome among the members",
        ".3f",
    ),
    "marginals": Check(
        "marginal_error",
        *(-0.05, 0.05),
        "its values are not distributed as the data are",
        lambda x: _below_mark(x, "body"),
        "+.1%",
    ),
    "tails": Check(
        "tail_error",
        *(-0.008, 0.008),
        "its extremes are too common or too rare",
        lambda x: _below_mark(x, "tail"),
        "+.1%",
    ),
    "autocorrelation": Check(
        "autocorrelation_error",
        *(-0.1, 0.1),
        "its paths do not vary in time as the data do",
        lambda x: f"{x['variable'].item()} at lag {x['lag'].item()}, model minus data",
        "+.2f",
    ),
    "cross-correlation": Check(
        "correlation_error",
        *(-0.1, 0.1),
        "its variables do not move together as in the data",
        lambda x: f"{x['pair'].item()}, model minus data",
        "+.2f",
    ),
    "memorisation": Check(
        "copies",
        *(0, 0.1),
        "it replays its training data",
        lambda x: "share of drawn stretches that copy a training stretch",
        ".1%",
    ),
}


def with_verdict(scores: xr.Dataset) -> xr.Dataset:
    """Add `status` and `finding` along `check`, and the verdict as an attribute."""
    rows = {name: _judge(check, scores) for name, check in CHECKS.items() if check.score in scores}
    faults = [CHECKS[name].fault for name, (status, _) in rows.items() if status == "fail"]
    diverged = float(scores["diverged"])
    rows["stability"] = (
        "fail" if diverged else "pass",
        f"share of trajectories that blow up: {100 * diverged:.2g}%",
    )
    if diverged:
        faults.insert(0, "some of its trajectories blow up")
    unclear = [name for name, (status, _) in rows.items() if status == "unclear"]

    sentences = []
    if not scores.attrs["held_out"]:
        sentences.append(
            "These are the training data, so the scores flatter the model: "
            "fit on one part of a record and evaluate on the rest."
        )
    if faults:
        sentences.append(f"Do not rely on this model as it is: {'; '.join(faults)}.")
    elif 2 * len(unclear) > len(rows):
        sentences.append(
            f"These data cannot show whether to trust the model. Open: {', '.join(unclear)}."
        )
    elif unclear:
        sentences.append(f"No check fails, but these data cannot settle: {', '.join(unclear)}.")
    else:
        sentences.append("The model passes every check on these data.")
    if "crps" not in scores:
        sentences.append("It draws whole windows, so no forecast was tested.")
    elif scores.attrs["blocks"] < _ENOUGH_BLOCKS:
        sentences.append("The record is short, so only large faults would show.")

    statuses, findings = zip(*rows.values(), strict=True)
    overall = "fail" if faults else "unclear" if len(sentences) > 1 or unclear else "pass"
    return (
        scores.assign(status=("check", list(statuses)), finding=("check", list(findings)))
        .assign_coords(check=list(rows))
        .assign_attrs(verdict=" ".join(sentences), overall=overall)
    )


def _judge(check: Check, scores: xr.Dataset) -> tuple[str, str]:
    """The status of a check, and the finding on its worst entry."""
    score = scores[check.score].transpose("bound", ...)
    estimate, low, high = score.values
    failed = (low > check.most) | (high < check.least)
    # With no lower bound, the worst entry is the largest one.
    off_centre = np.abs(estimate - (check.least + check.most) / 2) if check.least else estimate
    worst = np.lexsort((np.ravel(off_centre), np.ravel(failed)))[-1]
    entry = score[(slice(None), *np.unravel_index(worst, estimate.shape))]

    value, low, high = entry.values
    telling = failed.any() or high - low <= _WIDEST * (check.most - check.least)
    within = telling and check.least <= value <= check.most
    status = "fail" if failed.any() else "pass" if within else "unclear"
    form = check.form
    spread = f"{low:{form}} to {high:{form}}" if telling else "too few data to tell"
    wanted = f"{check.least:{form}} to" if check.least else "at most"
    return status, (
        f"{check.finding(entry)}: {value:{form}} ({spread}); wanted {wanted} {check.most:{form}}"
    )


def summary(scores: xr.Dataset) -> str:
    """The verdict, the checks and the mean CRPS, as text for a terminal."""
    checks = zip(
        scores["status"].values, scores["check"].values, scores["finding"].values, strict=True
    )
    lines = [f"{scores.attrs['verdict']}\n"]
    lines += [f"{status:<8} {name:<18} {finding}" for status, name, finding in checks]
    if "crps" in scores:
        means = (f"{name} {value:.4g}" for name, value in scores["mean_crps"].to_series().items())
        tested = f"{scores.attrs['starts']} forecasts of {scores.sizes['lead']} steps"
        lines.append(f"\nCRPS over {tested}: {', '.join(means)}")
    return "\n".join(lines)
