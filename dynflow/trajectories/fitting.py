"""`fit`: from data in the user's own form to a surrogate."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import asdict
from time import monotonic
from typing import Any

import torch
import xarray as xr
from torch import nn

from dynflow.core.errors import DynflowError, unknown, whole_number
from dynflow.core.files import FilePath
from dynflow.core.loss import named_loss
from dynflow.core.seeding import initialising, stream
from dynflow.core.training import Budget, Stage, train
from dynflow.trajectories import holdout, reading
from dynflow.trajectories.block import BlockSize
from dynflow.trajectories.encoding import Encoding
from dynflow.trajectories.forecaster import Architecture, Forecaster
from dynflow.trajectories.learning import E, Lesson
from dynflow.trajectories.memory import choose_context
from dynflow.trajectories.patches import levels_for
from dynflow.trajectories.runs import MANY_RUNS, Runs
from dynflow.trajectories.settling import choose_settling
from dynflow.trajectories.surrogate import Surrogate

log = logging.getLogger("dynflow")

DEFAULT_MINUTES = 2
LONGEST_DEFAULT_WINDOW = 256
LARGEST_BLOCK = 4096  # values: its error covariance is a full matrix
REFERENCE_VALUES = 2**21


@torch.no_grad()
def fit(
    data: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    variables: Sequence[str] | None = None,
    window: int | None = None,
    time: str | Sequence[str] | None = None,
    samples: Sequence[str] | None = None,
    forcing: Sequence[str] = (),
    parameters: Sequence[str] = (),
    members: int = 1,
    context: int | None = None,
    horizon: int | None = None,
    loss: str = "fdm",
    path: str = "ot",
    network: str = "mlp",
    checkpoint: FilePath | None = None,
) -> Surrogate:
    """Fit a generative surrogate to trajectories, from the data alone.

    Args:
        data: A Dataset, DataArray, DataFrame, array or tensor, or the path of a file.
        minutes: The most time to train for; 2 by default. A fit that overfits ends sooner.
        steps: Optimiser steps, in place of minutes. The same seed then gives the same model.
        variables: The variables to model; by default all.
        window: The length of the trajectories that the model draws by default.
        time: The time axis or date columns, where they cannot be inferred.
        samples: The axes or columns that tell one run from another.
        forcing: Known series that drive the system.
        parameters: Known values that differ from run to run.
        members: Fits to resampled data, which share the budget and show the fit's uncertainty.
        context: Past steps that a forecast sees; by default chosen from the data.
        horizon: Steps drawn at a time; by default 1, or the whole window for the U-Net.
        loss: "fdm", "fm" or "diffusion".
        path: "ot", "vp" or "ve".
        network: "mlp", or "unet" for the paper's kind of model.
        checkpoint: A file for the state of training. If it exists, the fit resumes from it.
    """
    started = monotonic()
    budget = Budget(DEFAULT_MINUTES if minutes is None and steps is None else minutes, steps)
    objective = named_loss(loss, path)
    if network not in ("mlp", "unet"):
        raise unknown("network", network, ["mlp", "unet"])
    forcing, parameters = (reading.request.names(given) or [] for given in (forcing, parameters))
    record = reading.read(
        data, variables=variables, time=time, samples=samples, keep=[*forcing, *parameters]
    )
    window = _window(record, window)
    training, validation = holdout.split(record, whole_number("seed", seed, least=0))
    encoding = Encoding.fit(training, forcing=forcing, parameters=parameters)
    reference = _reference(record)

    def standardise(part: xr.Dataset) -> Runs:
        return Runs(encoding.encode(part), encoding.conditions(part))

    runs, held_out = standardise(training), standardise(validation)
    if horizon is None:
        horizon = window - (context or 0) if network == "unet" else 1
    if context is None:
        whole = whole_number("horizon", horizon) >= window > 1
        context = 0 if whole else choose_context(runs, held_out, stream(seed))
    architecture = _architecture(runs, context, horizon, window, path, network)
    for line in reading.describe(record), encoding.describe(), _describe(architecture, window):
        if line:
            log.info("%s", line)

    forecasters, lessons, stages = nn.ModuleList(), [], list[Stage]()
    for member in range(whole_number("members", members)):
        with initialising(stream(seed, member)):
            forecaster = Forecaster(architecture)
        forecasters.append(forecaster)
        own = runs
        if members > 1:
            own = standardise(holdout.resample(training, seed + member, 4 * (context + horizon)))
        for name, shares in ("step", (E("S1", 0.25), 0.35)), ("opening", (0.1, E("S2", 0.4))):
            if block := getattr(forecaster, name, None):
                lessons.append(Lesson(forecaster, block, own, held_out, window, objective, seed))
                stages += lessons[-1].stages(name, *shares)

    settings = asdict(budget) | {"seed": seed, "members": members, "loss": loss, "path": path}
    settings |= {"network": network, "window": window, "context": context, "horizon": horizon}
    identity = hashlib.sha256(json.dumps(settings).encode())
    for tensor in (*runs, *held_out):
        identity.update(tensor.contiguous().numpy())
    train(
        forecasters, stages, budget, seed, checkpoint, identity.hexdigest(), monotonic() - started
    )
    for lesson in lessons:
        lesson.finish()
    places = runs.places(0, window).at_most(
        REFERENCE_VALUES // (window * encoding.size), stream(seed)
    )
    for forecaster in forecasters.children():
        deterministic = context > 0 and forecaster.step.patched
        if (
            deterministic
            and not architecture.conditions
            and window > 1
            and len(places.run) >= MANY_RUNS
        ):
            windows = runs.history(places, 0, window)
            forecaster.settling.fill_(choose_settling(forecaster, windows, stream(seed)))
    return Surrogate(list(forecasters.children()), encoding, window, settings, reference)


def _window(record: xr.Dataset, window: int | None) -> int:
    if window is not None:
        return whole_number("window", window)
    length = record.sizes["time"]
    if record.sizes["sample"] >= holdout.ENOUGH_RUNS and length <= LONGEST_DEFAULT_WINDOW:
        return length
    return max(2, min(60, length // 8))


def _architecture(
    runs: Runs, context: int, horizon: int, window: int, path: str, network: str
) -> Architecture:
    size, conditions = runs.states.shape[2], runs.conditions.shape[2]
    block = whole_number("horizon", horizon) * size
    if whole_number("context", context, least=0) == 0 and horizon < window:
        raise DynflowError("with context=0 the model draws a whole window: set horizon=window")
    if max(block, context * size) > LARGEST_BLOCK:
        raise DynflowError(
            f"{max(horizon, context)} steps of {size} values exceed the limit of {LARGEST_BLOCK} "
            "values at a time: choose fewer variables, or a smaller context= or horizon="
        )

    def width(least: int) -> int:
        return max(least, min(512, 4 * block))

    if network == "unet":
        opening = step = BlockSize((1, 1), (1, 1), (32, 2), unet=True)
    else:
        opening = BlockSize((width(64), 3), (width(32), 2), (width(E("OW", 64)), E("OD", 4)))
        inputs = context * size + (horizon + 1) * conditions
        levels = levels_for(inputs, int(runs.present.sum()))
        step = BlockSize((width(64), 3), (width(32), 2), (width(48), 3), patch_levels=levels)
    return Architecture(size, conditions, context, horizon, path, opening, step)


def _describe(a: Architecture, window: int) -> str:
    if not a.context:
        return f"Model: draws {a.horizon} steps at once."
    return f"Model: the next {a.horizon} from the last {a.context} steps; windows of {window}."


def _reference(record: xr.Dataset) -> torch.Tensor:
    """A bounded part of the data, as netCDF: the first runs, and of very long ones the latest steps."""
    per_step = sum(v[0, 0].size for v in record.data_vars.values())
    steps = min(record.sizes["time"], max(2, REFERENCE_VALUES // per_step))
    runs = max(1, REFERENCE_VALUES // (steps * per_step))
    part = record.isel(sample=slice(runs), time=slice(-steps, None)).drop_encoding()
    return torch.frombuffer(bytearray(part.to_netcdf(engine="netcdf4")), dtype=torch.uint8)
