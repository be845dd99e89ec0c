"""`evaluate`: every diagnostic of a model on one set of data."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError, whole_number
from dynflow.core.files import provenance
from dynflow.trajectories.evaluation import free_runs
from dynflow.trajectories.evaluation.baselines import Baselines
from dynflow.trajectories.evaluation.draws import Draws
from dynflow.trajectories.evaluation.forecasts import score_forecasts
from dynflow.trajectories.evaluation.intervals import BOUNDS, block_length
from dynflow.trajectories.evaluation.memorisation import memorisation
from dynflow.trajectories.evaluation.record import Layout, Record, evenly, seen_in_training
from dynflow.trajectories.evaluation.verdict import with_verdict

if TYPE_CHECKING:
    from dynflow.trajectories.surrogate import Surrogate

_MOST_RUNS = 2000
_MOST_CELLS = 1000  # of each field
_MOST_MEMBERS = 10_000


def evaluate(
    model: "Surrogate",
    data: Any,
    *,
    lead: int | None = None,
    starts: int = 200,
    n: int = 100,
    seed: int = 0,
) -> xr.Dataset:
    """Score a model's forecasts beside three baselines, and its free runs beside the data.

    Args:
        model: A fitted surrogate.
        data: Anything that `fit` reads. It may include the training record: those steps serve
            only as the history of forecasts. If nothing else is left, the verdict says so.
        lead: Steps to forecast. By default half of the model's window, if the data allow.
        starts: The most forecasts to make, from evenly spaced times.
        n: Members of each forecast.
        seed: The same seed gives the same scores.

    Returns:
        The scores, which docs/evaluating.md lists, with the verdict in `attrs["verdict"]`.
        CRPS is in units of each variable's deviation in the training data.
    """
    starts, n = whole_number("starts", starts), whole_number("n", n, least=2)
    if n > _MOST_MEMBERS:
        raise DynflowError(
            f"n={n} is more members than a score needs: use {_MOST_MEMBERS} or fewer"
        )
    rng = np.random.default_rng(whole_number("seed", seed, least=0))
    data = model.encoding.read(data)
    if absent := [name for name in model.encoding.variables if name not in data]:
        raise DynflowError(f"the data lack {', '.join(absent)}: give every variable of the model")
    data = data.isel(sample=evenly(np.arange(data.sizes["sample"]), _MOST_RUNS)).compute()
    layout = Layout(model.reference, model.encoding.variables, _MOST_CELLS)

    def as_record(trajectories: xr.Dataset) -> Record:
        values = layout.standardise(trajectories)
        # What the model knows of each step besides the past; the baselines get the same.
        known = model.encoding.regressors(trajectories), model.encoding.conditions(trajectories)
        waves = np.broadcast_to(known[0][..., 1:], (*values.shape[:2], known[0].shape[-1] - 1))
        terms = np.concatenate([waves, known[1]], axis=-1)
        return Record(values, terms, scored=np.ones(values.shape[:2], dtype=bool))

    training, test = as_record(model.reference), as_record(data)
    new = ~seen_in_training(data, layout)
    held_out = bool(np.isfinite(test.values[new]).any())
    if held_out:
        test = test._replace(scored=new)

    history = max(model.context, 1)
    lead = (
        _default_lead(test, history, model.window) if lead is None else whole_number("lead", lead)
    )
    if not len(test.starts(history, lead)):
        raise DynflowError(
            f"the data have no {history} observed steps followed by {lead} to forecast: "
            "lower lead=, or give a longer record, which may include the training data"
        )
    baselines = Baselines(training, test, lead)
    draws = Draws(model, data, layout, rng)
    parts = _score_free_runs(draws, test, training, baselines)
    if model.context:  # a model of whole windows cannot forecast
        history = max(history, baselines.autoregression.order)
        forecast = partial(draws.forecast, history=history, lead=lead, n=n)
        places = evenly(test.starts(history, lead), starts)
        parts.append(score_forecasts(forecast, test, places, history, baselines, layout, rng))

    scores = xr.merge(parts, join="outer", compat="no_conflicts", combine_attrs="no_conflicts")
    scores["diverged"] = draws.diverged / draws.drawn
    units = [str(model.reference[name].attrs.get("units", "")) for name in layout.names]
    scores = scores.assign_coords(
        bound=BOUNDS,
        variable_units=("variable", units),
        cells=("variable", [len(own) for own in layout.columns]),
    ).assign_attrs(
        provenance("evaluate", seed, lead=lead, starts=starts, n=n),
        members=n,
        held_out=int(held_out),
        autoregression_order=baselines.autoregression.order,
    )
    return with_verdict(scores)


def _default_lead(test: Record, history: int, window: int) -> int:
    """Half of the window, halved further until a quarter of the starts have room for it."""
    lead = max(window // 2, 1)
    while lead > 1 and 4 * len(test.starts(history, lead)) < len(test.starts(history, 1)):
        lead //= 2
    return lead


def _score_free_runs(
    draws: Draws, test: Record, training: Record, baselines: Baselines
) -> list[xr.Dataset]:
    """On windows of the model's length, halved until they hold half of the observed steps."""
    length = min(draws.model.window, int(test.scored.sum(1).max()))
    observed = np.isfinite(test.values[test.scored]).all(-1).sum()
    while length > 2 and (
        len(test.windows(length)) * length < observed / 2 or not len(training.windows(length))
    ):
        length = max(length // 2, 2)
    if length < 2 or not len(test.windows(length)) or not len(training.windows(length)):
        raise DynflowError("the data have too few observed steps in a row: give a longer record")
    places, drawn = draws.free_runs(test, length)
    real, terms, _ = test.cut(places, 0, length)
    gapped = np.where(np.isnan(real), np.nan, drawn)
    past = training.cut(evenly(training.windows(length), drawn[..., 0, 0].size), 0, length)
    block, layout = block_length(places, length), draws.layout
    return [
        free_runs.paths(real, drawn, layout).assign_attrs(windows=len(places)),
        free_runs.marginals(real, gapped, past.values, layout, block),
        free_runs.dependence(
            baselines.anomalies(real, terms),
            baselines.anomalies(gapped, terms),
            baselines.anomalies(past.values, past.terms),
            layout,
            block,
        ),
        memorisation(np.concatenate(drawn), training, draws.rng),
    ]
