"""Densities with a closed form, a model fitted to their samples, and its distance from them."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Generator, Tensor, nn

from dynflow.core.likelihood import log_prob
from dynflow.core.loss import FDMLoss
from dynflow.core.preconditioning import Preconditioned
from dynflow.core.seeding import initialising, stream
from dynflow.core.solvers import ODESolver
from dynflow.core.training import Budget, Stage, Task, train
from dynflow.nets.mlp import FlowMLP

ACCURATE = ODESolver("rk4", steps=32)


class Density(Protocol):
    def sample(self, n: int, generator: Generator) -> Tensor: ...

    def log_prob(self, x: Tensor) -> Tensor: ...


class Checkerboard:
    """Eight unit cells of a 4 x 4 board on [-2, 2]^2, divided by 0.45."""

    cell = 1 / 0.45

    def sample(self, n: int, generator: Generator) -> Tensor:
        column = torch.randint(4, (n,), generator=generator)
        row = 2 * torch.randint(2, (n,), generator=generator) + column % 2
        return (
            torch.stack([column, row], 1) + torch.rand(n, 2, generator=generator) - 2
        ) * self.cell

    def log_prob(self, x: Tensor) -> Tensor:
        cells = x / self.cell
        inside = (cells.abs() <= 2).all(1) & (cells.floor().sum(1) % 2 == 0)
        return torch.where(inside, -math.log(8 * self.cell**2), -math.inf)


class GaussianMixture:
    """Eight equal Gaussians, turned at random, with deviations from 0.1 to 0.6 along their axes."""

    def __init__(self, size: int = 8, seed: int = 0) -> None:
        generator = stream(seed)
        self.means = 0.9 * torch.randn(8, size, generator=generator)
        axes = torch.linalg.qr(torch.randn(8, size, size, generator=generator)).Q
        self.factors = axes * 0.1 * 6 ** torch.rand(8, 1, size, generator=generator)

    def sample(self, n: int, generator: Generator) -> Tensor:
        part = torch.randint(8, (n,), generator=generator)
        noise = torch.randn(n, self.means.shape[1], 1, generator=generator)
        return self.means[part] + (self.factors[part] @ noise)[..., 0]

    def log_prob(self, x: Tensor) -> Tensor:
        parts = torch.distributions.MultivariateNormal(self.means, self.factors @ self.factors.mT)
        return parts.log_prob(x[:, None]).logsumexp(1) - math.log(8)


@dataclass
class DensityModel:
    field: Preconditioned
    centre: Tensor
    scale: Tensor

    @torch.no_grad()
    def log_prob(self, x: Tensor, solver: ODESolver = ACCURATE) -> Tensor:
        standard = (x - self.centre) / self.scale
        value = log_prob(self.field, self.field.path, standard, solver=solver).value
        return value - self.scale.log().sum()


def fit_density(
    points: Tensor,
    loss: FDMLoss,
    budget: Budget,
    seed: int,
    validation: Tensor | None = None,
    width: int = 64,
    batch: int = 1024,
    learning_rate: float = 1e-2,
) -> DensityModel:
    """Fit points, (n, d). With `validation` points, keep the weights that make them likeliest."""
    centre, scale = points.mean(0), points.std(0)
    standard = (points - centre) / scale
    with initialising(stream(seed)):
        field = Preconditioned(FlowMLP(points.shape[1], width=width), loss.path)  # type: ignore[arg-type]

    def batch_loss(field: nn.Module, generator: Generator) -> Tensor:
        rows = torch.randint(len(standard), (batch,), generator=generator)
        return loss(field, standard[rows], generator=generator).total

    def validate(field: Preconditioned) -> float:
        assert validation is not None
        model = DensityModel(field, centre, scale)
        return -float(model.log_prob(validation, ODESolver("rk4", steps=10)).mean())

    task = Task(field, batch_loss, None if validation is None else validate, learning_rate)
    train(field, [Stage("density", 1, lambda: task)], budget, seed)
    return DensityModel(field, centre, scale)


class Scores(NamedTuple):
    likelihood: float  # the model's mean density at true points
    kl: float  # KL(true || model), nats
    tv: float


def score(model: DensityModel, density: Density, points: Tensor) -> Scores:
    """Means over true points, with TV = E max(0, 1 - model / true)."""
    ours = model.log_prob(points)
    gap = density.log_prob(points) - ours
    means = ours.exp().mean(), gap.mean(), (1 - (-gap).exp()).clamp(min=0).mean()
    return Scores(*map(float, means))
