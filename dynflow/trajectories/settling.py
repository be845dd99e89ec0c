"""Opening a noise-free system on an attractor that is thinner than a flow resolves.

A start just off such an attractor behaves wrongly for a while. The cure is to start some steps
early, from an atlas of the attractor, and to discard those steps. The data do not reach back that
far, so each real opening borrows the past of the states that are most like it later in the data.
"""

import torch
from scipy.spatial import KDTree
from torch import Generator, Tensor

from dynflow.core.rows import pieces
from dynflow.trajectories.atlas import Atlas
from dynflow.trajectories.forecaster import Forecaster
from dynflow.trajectories.linear import whiten
from dynflow.trajectories.runs import Runs

SETTLING_STEPS = 30
LARGEST_STATE = 6
FEWEST_STATES, MOST_STATES = 100_000, 1_000_000
FEWEST_OPENINGS, MOST_OPENINGS = 2048, 32_768
ANALOGUES = list(range(1, 65, 4))  # by rank: wide enough not to crowd around the real openings
TRIALS = 16_384
COMPARED_STEPS = 64
BINS = 64
CLEARLY_BETTER = 0.8


def try_settling(forecaster: Forecaster, runs: Runs, window: int, generator: Generator) -> None:
    """Let the forecaster open this way if its free runs then clearly resemble `runs` better."""
    a = forecaster.architecture
    simple = (a.context, a.horizon, a.conditions) == (1, 1, 0) and a.size <= LARGEST_STATE
    if not (simple and forecaster.step.patched and window > 1):
        return
    later = runs.places(SETTLING_STEPS, 1).at_most(MOST_STATES, generator)
    openings = runs.places(0, window).at_most(MOST_OPENINGS, generator)
    if len(later.run) < FEWEST_STATES or len(openings.run) < FEWEST_OPENINGS:
        return
    windows = runs.history(openings, 0, min(window, COMPARED_STEPS))
    before = _mismatch(forecaster, windows, generator)

    centre, whitening = whiten(windows[:, 0])
    tree = KDTree(((runs.states[later] - centre) @ whitening).numpy())
    nearest = torch.from_numpy(
        tree.query(((windows[:, 0] - centre) @ whitening).numpy(), ANALOGUES)[1]
    )
    pasts = runs.states[later.run[nearest], later.first[nearest] - SETTLING_STEPS].flatten(0, 1)
    forecaster.atlas.fit((pasts - centre) @ whitening, generator)
    colouring = torch.linalg.pinv(whitening)
    forecaster.atlas.centres = forecaster.atlas.centres @ colouring + centre
    forecaster.atlas.axes = forecaster.atlas.axes @ colouring
    forecaster.settling.fill_(SETTLING_STEPS)
    if not _mismatch(forecaster, windows, generator) < CLEARLY_BETTER * before:
        forecaster.atlas = Atlas()
        forecaster.settling.zero_()


def _mismatch(forecaster: Forecaster, windows: Tensor, generator: Generator) -> float:
    """The summed squared Hellinger distances between summaries of real windows and free runs."""
    _, length, size = windows.shape
    noise = torch.randn(TRIALS, forecaster.noise_steps(0, length), size, generator=generator)
    conditions = torch.zeros(1, length, 0)
    parts = [noise[rows] for rows in pieces(TRIALS, size)]
    drawn = torch.cat([forecaster(part, part[:, :0], conditions) for part in parts])
    real = _summaries(windows)
    edges = real.quantile(torch.arange(1, BINS) / BINS, dim=1).T.contiguous()
    found, expected = _shares(_summaries(drawn), edges), _shares(real, edges)
    return float((found.sqrt() - expected.sqrt()).square().sum())


def _summaries(windows: Tensor) -> Tensor:
    """Each variable's extremes, mean and deviation over a window, (4 d, n)."""
    return torch.cat([*windows.aminmax(dim=1), windows.mean(1), windows.std(1)], 1).T.contiguous()


def _shares(summaries: Tensor, edges: Tensor) -> Tensor:
    bins = torch.searchsorted(edges, summaries)
    return torch.stack([row.bincount(minlength=BINS) for row in bins]) / bins.shape[1]
