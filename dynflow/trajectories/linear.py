"""Closed-form least squares: the starting point of every block."""

from typing import NamedTuple

import torch
from torch import Tensor

PENALTIES = 10 ** torch.arange(-10, 3.1, 0.5, dtype=torch.float64)  # per row


class Ridge(NamedTuple):
    coefficients: Tensor  # (inputs + 1, outputs); the last row is the intercept
    errors: Tensor  # (rows, outputs), each as if its row had been left out
    freedom: Tensor  # effective number of coefficients, (outputs,)

    def predict(self, inputs: Tensor) -> Tensor:
        return inputs.double() @ self.coefficients[:-1] + self.coefficients[-1]


def ridge(inputs: Tensor, targets: Tensor) -> Ridge:
    """Ridge regression in float64; generalised cross-validation picks each output's penalty."""
    rows = len(inputs)
    x_mean, y_mean = inputs.double().mean(0), targets.double().mean(0)
    x, y = inputs - x_mean, targets - y_mean
    variances, axes = torch.linalg.eigh(x.T @ x / rows)
    variances, x = variances.clamp(min=0)[:, None], x @ axes
    covariance, total = x.T @ y / rows, y.square().mean(0)

    def fit(penalty: Tensor) -> tuple[Tensor, Tensor]:
        kept = variances / (variances + penalty)
        explained = (covariance.square() / (variances + penalty) * (2 - kept)).sum(0)
        freedom = 1 + kept.sum(0).expand_as(explained)
        # Counting each coefficient 1.4 times guards against the criterion's habit of overfitting.
        spare = (1 - 1.4 * freedom / rows).clamp(min=1e-6)
        return (total - explained).clamp(min=1e-14) / spare.square(), freedom

    square = torch.stack([fit(penalty)[0] for penalty in PENALTIES])
    penalty = PENALTIES[square.argmin(0)]
    slopes = covariance / (variances + penalty)
    leverage = (1 + x.square() @ (variances + penalty).reciprocal()) / rows
    errors = (y - x @ slopes) / (1 - leverage).clamp(min=0.05)
    slopes = axes @ slopes
    return Ridge(torch.cat([slopes, (y_mean - x_mean @ slopes)[None]]), errors, fit(penalty)[1])


def error_factor(errors: Tensor) -> Tensor:
    """The Cholesky factor of the errors' covariance, shrunk to its diagonal when rows are few."""
    rows, outputs = errors.shape
    covariance = errors.T @ errors / rows
    diagonal = torch.diag(covariance.diagonal())
    shrunk = covariance.lerp(diagonal, max(1e-8, min(1, outputs / rows) ** 2))
    return torch.linalg.cholesky(shrunk + 1e-12 * torch.eye(outputs))


def whiten(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The centre, and the symmetric matrix that gives the centred inputs unit covariance.

    Directions in which the inputs do not vary are dropped.
    """
    centre = inputs.double().mean(0)
    x = inputs - centre
    variances, axes = torch.linalg.eigh(x.T @ x / len(x))
    gains = torch.where(variances > 1e-9, (variances.abs() + 1e-6).rsqrt(), 0)
    return centre.to(inputs), (axes * gains @ axes.T).to(inputs)


def stabilised(fit: Ridge, inputs: Tensor, context: int) -> Ridge:
    """Damp an autoregression that would explode, by scaling lag k by (spectral radius)^-k.

    The inputs begin with the `context` last steps, oldest first.
    """
    size = fit.coefficients.shape[1]
    lags = context * size
    companion = torch.cat([torch.eye(lags)[:, size:], fit.coefficients[:lags]], 1)
    if (radius := torch.linalg.eigvals(companion).abs().max()) <= 1:
        return fit
    damping = radius ** torch.arange(-context, 0).repeat_interleave(size)[:, None]
    removed = fit.coefficients[:lags] * (1 - damping)
    lost = inputs[:, :lags].double() @ removed
    coefficients = fit.coefficients.clone()
    coefficients[:lags] -= removed
    coefficients[-1] += lost.mean(0)
    return Ridge(coefficients, fit.errors + lost - lost.mean(0), fit.freedom)
