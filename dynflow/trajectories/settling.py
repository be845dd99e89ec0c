"""Letting generated openings settle onto the attractor of a deterministic system.

An attractor can be far thinner than a flow resolves, and a start just off it behaves wrongly for
a while. Running some steps and discarding them cures that, but only if the data are stationary.
So the data decide.
"""

import torch
from torch import Generator, Tensor

from dynflow.trajectories.forecaster import Forecaster
from dynflow.trajectories.runs import Runs

MOST_STEPS = 48
TRIALS = 8192
MOST_VALUES = 2**23
BINS = 64


def choose_settling(forecaster: Forecaster, runs: Runs, window: int, generator: Generator) -> int:
    """The discarded steps after which the model's free runs best resemble the real `runs`."""
    a = forecaster.architecture
    if not (a.context and forecaster.step.patched) or a.conditions or window < 2:
        return 0
    size = a.size
    places = runs.places(0, window).at_most(MOST_VALUES // (window * size), generator)
    if len(places.run) < 16 * BINS:
        return 0
    windows = runs.history(places, 0, window)
    length = window + MOST_STEPS
    trials = max(BINS, min(TRIALS, MOST_VALUES // (length * size)))
    noise = torch.randn(trials, forecaster.noise_steps(0, length), size, generator=generator)
    runs = forecaster(noise, windows[:1, :0].expand(trials, -1, -1), torch.zeros(1, length, 0))

    real = _summaries(windows)
    edges = real.quantile(torch.arange(1, BINS) / BINS, dim=1).T.contiguous()
    expected = _shares(real, edges)
    mismatch = {}
    for steps in range(0, MOST_STEPS + 1, 2):
        found = _shares(_summaries(runs[:, steps : steps + window]), edges)
        mismatch[steps] = float((found.sqrt() - expected.sqrt()).square().sum())
    best = min(mismatch, key=mismatch.__getitem__)
    return best if mismatch[best] < 0.7 * mismatch[0] else 0


def _summaries(windows: Tensor) -> Tensor:
    """Each variable's extremes, mean and deviation over a window, (4 d, n)."""
    return torch.cat([*windows.aminmax(dim=1), windows.mean(1), windows.std(1)], 1).T.contiguous()


def _shares(summaries: Tensor, edges: Tensor) -> Tensor:
    bins = torch.searchsorted(edges, summaries)
    return torch.stack([row.bincount(minlength=BINS) for row in bins]) / bins.shape[1]
