"""The shape of a model: its window, context, horizon and networks."""

import xarray as xr
from torch import Generator

from dynflow.core.errors import DynflowError, unknown, whole_number
from dynflow.trajectories.block import BlockSize
from dynflow.trajectories.forecaster import Architecture
from dynflow.trajectories.holdout import ENOUGH_RUNS
from dynflow.trajectories.memory import choose_context
from dynflow.trajectories.patches import levels_for
from dynflow.trajectories.runs import Runs

LONGEST_DEFAULT_WINDOW = 256
LONGEST_CONTEXT = 128
LARGEST_BLOCK = 4096  # values: its error covariance is a full matrix
LARGEST_PERIODIC_STATE = 8


def default_window(record: xr.Dataset, training: Runs) -> int:
    """An ensemble's own length, or a piece of a long record."""
    runs, length = record.sizes["sample"], record.sizes["time"]
    if runs >= ENOUGH_RUNS and (length <= LONGEST_DEFAULT_WINDOW or training.is_transient):
        return length
    return max(2, min(60, length // 8))


def choose_architecture(
    training: Runs,
    validation: Runs,
    generator: Generator,
    *,
    window: int,
    context: int | None,
    horizon: int | None,
    cyclic: bool,
    path: str,
    network: str,
) -> Architecture:
    """`cyclic` says that the conditions begin with the cosine and sine of a cycle's phase."""
    if network not in ("mlp", "unet"):
        raise unknown("network", network, ["mlp", "unet"])
    size, conditions = training.states.shape[2], training.conditions.shape[2]
    if context is not None:
        context = whole_number("context", context, least=0)
        if context > LONGEST_CONTEXT:
            raise DynflowError(
                f"context={context} is past the limit: give at most {LONGEST_CONTEXT}"
            )
    if horizon is None:
        horizon = max(1, window - (context or 0)) if network == "unet" else 1
    horizon = whole_number("horizon", horizon)
    block = horizon * size
    if max(block, (context or 0) * size) > LARGEST_BLOCK:
        raise DynflowError(
            f"{max(horizon, context or 0)} steps of {size} values exceed the limit of "
            f"{LARGEST_BLOCK} values at a time: choose fewer variables, or a smaller context= "
            "or horizon="
        )
    if context is None:
        context = 0 if horizon >= window > 1 else choose_context(training, validation, generator)
    if context == 0 and horizon < window:
        raise DynflowError(f"with context=0 the model draws a whole window: set horizon={window}")

    def width(least: int) -> int:
        return max(least, min(512, 4 * block))

    periodic = cyclic and context > 0 and size <= LARGEST_PERIODIC_STATE
    if network == "unet":
        opening = step = BlockSize((1, 1), (1, 1), (32, 2), unet=True)
    else:
        inputs = (context + 2 * periodic) * size + (horizon + 1) * conditions
        levels = levels_for(inputs, int(training.present.sum()))
        regression = (width(64), 3), (width(32), 2)
        opening = BlockSize(*regression, flow=(width(64), 3), detail=32)
        step = BlockSize(*regression, flow=(width(32), 2), detail=4, patch_levels=levels)
    return Architecture(size, conditions, periodic, context, horizon, path, opening, step)
