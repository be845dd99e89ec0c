"""Skill and calibration of forecasts from the observed past."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from dynflow.core.progress import progress_bar
from dynflow.trajectories.evaluation.baselines import BASELINES, Baselines
from dynflow.trajectories.evaluation.intervals import block_length, interval, ratio_terms
from dynflow.trajectories.evaluation.record import Layout, Record, evenly, observed_mean

_LEVELS = np.array([0.5, 0.8, 0.9, 0.95])
_FAN = [0.05, 0.25, 0.5, 0.75, 0.95]
_RANK_BINS = 10


def crps(truth: np.ndarray, ensemble: np.ndarray, *, random: bool) -> np.ndarray:
    """CRPS of the distribution behind `ensemble` (member, ...), NaN where the truth is missing.

    Random members take the fair estimator, which removes the penalty for being few. Evenly spaced
    quantiles carry no such penalty, and take the plain one.
    """
    import scoringrules  # slow to import, and not needed to read or draw scores

    estimator = "pwm" if random else "qd"
    return scoringrules.crps_ensemble(truth, ensemble, 0, estimator=estimator, backend="numpy")


def rank(truth: np.ndarray, members: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The truth's place among the members, on (0, 1): uniform when they are calibrated.

    Ties, such as dry days, are broken at random.
    """
    below, tied = (members < truth).sum(0), (members == truth).sum(0)
    place = (below + rng.random(truth.shape) * (tied + 1)) / (len(members) + 1)
    return np.where(np.isnan(truth), np.nan, place)


def score_forecasts(
    draw: Callable[[int, int], np.ndarray],
    record: Record,
    starts: np.ndarray,
    history: int,
    baselines: Baselines,
    layout: Layout,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Score `draw(run, time)`, the members (member, lead, column), from each of the starts."""
    lead, plotted = baselines.lead, evenly(np.arange(len(starts)), 3)
    scores, ranks, fans = [], [], []
    with progress_bar("forecasting", len(starts), "start") as bar:
        for index, start in enumerate(starts):
            case = record.cut(start[None], -history, lead)
            truth, members = case.values[0, history:], draw(*start)
            each = [crps(truth, members, random=True)]
            each += [crps(truth, q, random=False) for q in baselines.forecast(case, history)]
            scores.append(layout.by_variable(np.stack(each)))
            ranks.append(rank(truth, members, rng))
            if index in plotted:
                fans.append(np.quantile(members[..., layout.shown], _FAN, axis=0))
            bar.update()

    block = block_length(starts, lead)
    observed = record.cut(starts[plotted], -history, lead).values[..., layout.shown]
    examples = {
        "fan": xr.DataArray(np.stack(fans), dims=("example", "percentile", "lead", "variable")),
        "fan_observed": xr.DataArray(observed, dims=("example", "offset", "variable")),
    }
    return xr.Dataset(
        _skill(np.stack(scores), block)
        | _calibration(np.stack(ranks), block, layout)
        | {name: layout.in_units(values) for name, values in examples.items()},
        coords={
            "forecaster": ["model", *BASELINES],
            "baseline": BASELINES,
            "lead": np.arange(1, lead + 1),
            "offset": np.arange(1 - history, lead + 1),
            "level": _LEVELS,
            "percentile": 100 * np.array(_FAN),
            "rank": (np.arange(_RANK_BINS) + 0.5) / _RANK_BINS,
        },
        attrs={"starts": len(starts), "blocks": len(starts) // block},
    )


def _skill(scores: np.ndarray, block: int) -> dict[str, tuple]:
    """From CRPS of shape (start, forecaster, lead, variable)."""
    by_start = observed_mean(scores, (2, 3))
    ratios = interval(ratio_terms(by_start[:, :1], by_start[:, 1:]), block)
    return {
        "crps": (("forecaster", "lead", "variable"), observed_mean(scores, 0)),
        "mean_crps": ("forecaster", by_start.mean(0)),
        "crps_ratio": (("bound", "baseline"), ratios.clip(0)),
    }


def _calibration(ranks: np.ndarray, block: int, layout: Layout) -> dict[str, tuple]:
    """From ranks of shape (start, lead, column)."""

    def share(hits: np.ndarray) -> np.ndarray:
        return layout.by_variable(np.where(np.isnan(ranks), np.nan, hits))

    def by_start(hits: np.ndarray) -> np.ndarray:
        return observed_mean(share(hits), 1)

    def covered(level: float) -> np.ndarray:
        return np.abs(ranks - 0.5) < level / 2

    variables = len(layout.names)
    pooled = np.stack([by_start(covered(level)).mean(-1) for level in _LEVELS], axis=-1)
    bins = np.floor(ranks * _RANK_BINS)
    return {
        "coverage": (("bound", "level"), interval(pooled, block).clip(0, 1)),
        "coverage_90": (
            ("bound", "variable"),
            interval(by_start(covered(0.9)), block, variables).clip(0, 1),
        ),
        "coverage_90_by_lead": (("lead", "variable"), observed_mean(share(covered(0.9)), 0)),
        "mean_rank": (
            ("bound", "variable"),
            interval(by_start(ranks), block, variables).clip(0, 1),
        ),
        "rank_histogram": (
            ("rank", "variable"),
            np.stack([by_start(bins == k).mean(0) for k in range(_RANK_BINS)]),
        ),
    }
