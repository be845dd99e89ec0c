"""How many past steps a forecast needs, judged with quick closed-form regressions."""

import math

import torch
from torch import Generator, Tensor

from dynflow.trajectories.linear import ridge, whiten
from dynflow.trajectories.runs import Places, Runs

CANDIDATES = (1, 2, 3, 4, 6, 8, 12, 18, 24)
MOST_INPUTS = 72
MOST_ROWS = 12_000
RANDOM_FEATURES = 256
DETERMINISTIC = 0.25  # of the linear model's root error: a twentieth of the error itself
ROUNDING = 3e-3  # the root error of a variable that is exactly linear
SMALL_GAIN = 0.002  # in log error: not worth a longer context, however certain


def choose_context(training: Runs, validation: Runs, generator: Generator) -> int:
    """The shortest context that predicts the next step about as well as any.

    A linear model of a nonlinear system gains from lags that the system does not have. So where
    a nonlinear regression clearly wins on the validation data, it decides. Elsewhere a linear
    autoregression does, by Akaike's criterion.
    """
    size, steps = training.states.shape[2], int(training.present.sum())
    streaks, held_streaks = training.streak, validation.streak
    longer = [
        k
        for k in CANDIDATES[1:]
        if k * size <= min(MOST_INPUTS, steps / 8)
        and 2 * (streaks > k).sum() >= steps
        and (held_streaks > k).sum() >= 8
    ]
    if not longer:
        return 1
    parts = [
        (runs, runs.places(longer[-1], 1).at_most(MOST_ROWS, generator))
        for runs in (training, validation)
    ]
    criterion, linear, nonlinear = {}, {}, {}
    for k in [1, *longer]:
        (x, y), (x_held, y_held) = (_examples(runs, places, k) for runs, places in parts)
        fit = ridge(x, y)
        errors, held_errors = y - fit.predict(x), y_held - fit.predict(x_held)
        volume = torch.logdet(errors.T @ errors / len(x) + 1e-12 * torch.eye(size))
        criterion[k] = float(volume / 2 + fit.freedom.sum() / len(x)) / size

        features, held_features = _random_features(x, x_held, generator)
        missed = held_errors - ridge(features, errors).predict(held_features)
        # The root of the error, so that a few rare states do not decide.
        linear[k], nonlinear[k] = (e.abs().add(1e-6).sqrt() for e in (held_errors, missed))
        if (nonlinear[k].mean(0) < DETERMINISTIC * linear[k].mean(0) + ROUNDING).all():
            return k

    best_linear, best = (min(errors.values(), key=_size) for errors in (linear, nonlinear))
    if _clearly_worse(best_linear, best, standard_errors=3):
        return min(k for k in nonlinear if not _clearly_worse(nonlinear[k], best, 1))
    return min(k for k in criterion if criterion[k] <= min(criterion.values()) + SMALL_GAIN)


def _examples(runs: Runs, places: Places, context: int) -> tuple[Tensor, Tensor]:
    window = runs.history(places, context, 1)
    conditions = runs.conditions[places.run, places.first]
    return torch.cat([window[:, :-1].flatten(1), conditions], 1), window[:, -1]


def _random_features(x: Tensor, held: Tensor, generator: Generator) -> list[Tensor]:
    centre, whitening = whiten(x)
    directions = torch.randn(x.shape[1], RANDOM_FEATURES, generator=generator) / x.shape[1] ** 0.5
    phases = 2 * math.pi * torch.rand(RANDOM_FEATURES, generator=generator)
    return [(((v - centre) @ whitening).asinh() @ directions + phases).cos() for v in (x, held)]


def _size(root_errors: Tensor) -> float:
    return float(root_errors.mean(0).log().mean())


def _clearly_worse(these: Tensor, best: Tensor, standard_errors: float) -> bool:
    """A paired test on two models' root errors, each (rows, d)."""
    excess = 2 * ((these - best) / best.mean(0)).mean(1)
    return bool(excess.mean() > SMALL_GAIN + standard_errors * excess.std() / len(excess) ** 0.5)
