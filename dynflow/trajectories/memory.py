"""How many past steps a forecast needs, judged with quick closed-form regressions."""

import math

import torch
from torch import Generator, Tensor

from dynflow.trajectories.linear import ridge, whiten
from dynflow.trajectories.runs import Places, Runs

CANDIDATES = (1, 2, 3, 4, 6, 8, 12, 16, 24)
MOST_INPUTS = 72
MOST_ROWS = 12_000
RANDOM_FEATURES = 256
DETERMINISTIC = math.log(0.05)  # a nonlinear error this far below the linear one leaves nothing
CLEAR_GAIN = 0.05  # in log error


def choose_context(training: Runs, validation: Runs, generator: Generator) -> int:
    """The shortest context that predicts the next step about as well as any.

    A linear model of a nonlinear system gains from lags that the system does not have. So where
    a nonlinear regression clearly wins on the validation data, it decides. Elsewhere a linear
    autoregression does, by the Hannan-Quinn criterion.
    """
    size, steps = training.states.shape[2], int(training.present.sum())
    streaks = training.streak
    candidates = [
        k
        for k in CANDIDATES[1:]
        if k * size <= min(MOST_INPUTS, steps / 8)
        and 2 * (streaks > k).sum() >= steps
        and (validation.streak > k).sum() >= 8
    ]
    if not candidates:
        return 1
    parts = [
        (runs, runs.places(candidates[-1], 1).at_most(MOST_ROWS, generator))
        for runs in (training, validation)
    ]
    criterion, linear, nonlinear = {}, {}, {}
    for k in [1, *candidates]:
        (x, y), (x_held, y_held) = (_examples(runs, places, k) for runs, places in parts)
        fit = ridge(x, y)
        errors, held_errors = y - fit.predict(x), y_held - fit.predict(x_held)
        penalty = fit.freedom.mean() * math.log(math.log(len(x))) / len(x)
        criterion[k] = float(errors.square().mean(0).add(1e-12).log().mean() / 2 + penalty)

        features, held_features = _random_features(x, x_held, generator)
        missed = held_errors - ridge(features, errors).predict(held_features)
        linear[k], nonlinear[k] = _log_size(held_errors).mean(), _log_size(missed).mean()
        if (_log_size(missed) - _log_size(held_errors)).max() < DETERMINISTIC:
            return k
    if min(nonlinear.values()) < min(linear.values()) - CLEAR_GAIN:
        return min(k for k in nonlinear if nonlinear[k] <= min(nonlinear.values()) + CLEAR_GAIN)
    return min(k for k in criterion if criterion[k] <= min(criterion.values()) + 0.002)


def _examples(runs: Runs, places: Places, context: int) -> tuple[Tensor, Tensor]:
    window = runs.history(places, context, 1)
    conditions = runs.conditions[places.run, places.first]
    return torch.cat([window[:, :-1].flatten(1), conditions], 1), window[:, -1]


def _random_features(x: Tensor, held: Tensor, generator: Generator) -> list[Tensor]:
    centre, whitening = whiten(x)
    directions = torch.randn(x.shape[1], RANDOM_FEATURES, generator=generator) / x.shape[1] ** 0.5
    phases = 2 * math.pi * torch.rand(RANDOM_FEATURES, generator=generator)
    return [(((v - centre) @ whitening).asinh() @ directions + phases).cos() for v in (x, held)]


def _log_size(errors: Tensor) -> Tensor:
    """Per variable. A low power of the error, so that a few rare states do not decide."""
    return 2 * errors.abs().add(1e-6).sqrt().mean(0).log()
