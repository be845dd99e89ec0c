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

from dynflow.core.errors import whole_number
from dynflow.core.files import FilePath
from dynflow.core.loss import named_loss
from dynflow.core.precision import single_precision
from dynflow.core.seeding import initialising, stream
from dynflow.core.training import Budget, train
from dynflow.trajectories import holdout, reading
from dynflow.trajectories.clock import plain
from dynflow.trajectories.encoding import Encoding
from dynflow.trajectories.forecaster import Forecaster
from dynflow.trajectories.learning import Lesson
from dynflow.trajectories.reading.request import names
from dynflow.trajectories.runs import Runs
from dynflow.trajectories.settling import try_settling
from dynflow.trajectories.sizing import choose_architecture, default_window
from dynflow.trajectories.surrogate import Surrogate

log = logging.getLogger("dynflow")

DEFAULT_MINUTES = 2
SHARES = {"step": (0.2, 0.4), "opening": (0.1, 0.4)}  # of the budget: for the mean, for the flow
REFERENCE_VALUES = 2**21


@torch.no_grad()
@single_precision()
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
    members, seed = whole_number("members", members), whole_number("seed", seed, least=0)
    forcing, parameters = (names(given) or [] for given in (forcing, parameters))
    record = reading.read(
        data, variables=variables, time=time, samples=samples, keep=[*forcing, *parameters]
    )
    record = _without_failed_runs(record)
    training, validation = holdout.split(record, seed)
    encoding = Encoding.fit(training, forcing=forcing, parameters=parameters)
    reference = _reference(record)

    def standardise(part: xr.Dataset) -> Runs:
        return Runs(encoding.encode(part), encoding.conditions(part))

    runs, held_out = standardise(training), standardise(validation)
    window = default_window(record, runs) if window is None else whole_number("window", window)
    a = choose_architecture(
        runs,
        held_out,
        stream(seed),
        window=window,
        context=context,
        horizon=horizon,
        cyclic=encoding.phases > 0,
        path=path,
        network=network,
    )
    shape = f"Model: window={window} context={a.context} horizon={a.horizon}"
    log.info("\n".join(filter(None, [reading.describe(record), encoding.describe(), shape])))

    with initialising(stream(seed)):
        forecasters = [Forecaster(a) for _ in range(members)]
    lessons, stages = [], []
    for member, forecaster in enumerate(forecasters):
        own = runs
        if members > 1:
            shortest = 4 * (a.context + a.horizon)
            own = standardise(holdout.resample(training, seed + member, shortest))
        for name in SHARES if a.context else ["opening"]:
            block = getattr(forecaster, name)
            lessons.append(Lesson(forecaster, block, own, held_out, window, objective, seed))
            stages += lessons[-1].stages(name, *SHARES[name])

    settings = asdict(budget) | {"seed": seed, "members": members, "loss": loss, "path": path}
    settings |= {"network": network, "window": window, "context": a.context, "horizon": a.horizon}
    identity = _fingerprint(settings, [*runs, *held_out])
    model = nn.ModuleList(forecasters)
    train(model, stages, budget, seed, checkpoint, identity, monotonic() - started)
    for lesson in lessons:
        lesson.finish()
    for forecaster in forecasters:
        try_settling(forecaster, runs, window, stream(seed))
    return Surrogate(forecasters, encoding, window, settings, reference)


def _without_failed_runs(record: xr.Dataset) -> xr.Dataset:
    """A simulated run that blew up ends in values that would swamp all others."""
    if "failed" not in record.coords or record.failed.dtype != bool or not record.failed.any():
        return record
    log.warning("Left out %d failed runs: the model is of those that last.", record.failed.sum())
    return record.isel(sample=~record.failed.values)


def _fingerprint(settings: dict[str, Any], tensors: list[torch.Tensor]) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for tensor in tensors:
        digest.update(tensor.numpy().tobytes())
    return digest.hexdigest()


def _reference(record: xr.Dataset) -> torch.Tensor:
    """A bounded part of the data, as netCDF: the first runs, and their latest steps."""
    per_step = sum(v[0, 0].size for v in record.data_vars.values())
    steps = min(record.sizes["time"], max(2, REFERENCE_VALUES // per_step))
    runs = max(1, REFERENCE_VALUES // (steps * per_step))
    part = record.isel(sample=slice(runs), time=slice(-steps, None)).drop_encoding()
    part = part.copy()
    for name, variable in list(part.variables.items()):
        variable.attrs = plain(variable.attrs)
        if name != "time" and variable.dtype.kind == "O":  # labels that netCDF may not hold
            part = part.assign_coords({name: (variable.dims, variable.values.astype(str))})
    part.attrs = plain(part.attrs)
    part.attrs |= {"training_runs": record.sizes["sample"], "training_steps": record.sizes["time"]}
    return torch.frombuffer(bytearray(part.to_netcdf(engine="netcdf4")), dtype=torch.uint8)
