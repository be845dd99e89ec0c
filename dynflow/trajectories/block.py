"""p(next steps | what came before): a linear model, a learned mean and scale, and a flow.

    block = linear(inputs) + factor (mean(features) + scale(features) * residual)

`features` are the whitened inputs, and the residual comes from a flow given the features. Every
network starts at zero, so an untrained block is exactly the linear Gaussian model.

On noise-free data the residual is only the fit's own error. No flow is spent on that: patches
correct the mean and give the scale, and the residual is sinh(noise), for its heavy tails.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from dynflow.core.likelihood import Likelihood, log_prob
from dynflow.core.paths import Field, GaussianPath, normal_log_prob
from dynflow.core.preconditioning import Preconditioned
from dynflow.core.rows import row_sum
from dynflow.core.solvers import ODESolver, transport
from dynflow.nets.mlp import MLP, FlowMLP
from dynflow.nets.unet1d import UNet1d
from dynflow.trajectories.patches import Patches

# (field, noise (n, horizon, d), cond) -> residual: takes the place of a block's own ODE solve.
Solve = Callable[[Field, Tensor, Tensor], Tensor]

FARTHEST = 1e4  # deviations; keeps every rollout finite
FADE = (1.1, 1.3)  # from and to, in multiples of the data's reach
SOFTENING = 4.0  # deviations, past which features grow only logarithmically
MEAN_ABSOLUTE_SINH = 1.126
FINEST_SCALE = 1e-7  # of a deviation: the spacing of float32
LOG_SCALE_RANGE = (-12.0, 4.0)
LIKELIHOOD_SOLVER = ODESolver("rk4", steps=24)


@dataclass(frozen=True)
class BlockSize:
    """(width, depth) of each network."""

    mean: tuple[int, int]
    scale: tuple[int, int]
    flow: tuple[int, int]
    detail: float = 1  # the flow's highest frequency
    unet: bool = False
    patch_levels: int = 0


class Regression(nn.Module):
    """features -> the mean and log scale of what the linear model leaves."""

    def __init__(self, inputs: int, outputs: int, size: BlockSize) -> None:
        super().__init__()
        # Apart, so that fitting the scale takes no precision from the mean.
        self.mean = MLP(inputs, outputs, *size.mean)
        self.log_scale = MLP(inputs, outputs, *size.scale)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return self.mean(features), self.log_scale(features).clamp(*LOG_SCALE_RANGE)


class Linear(NamedTuple):
    features: Tensor  # (n, inputs)
    forecast: Tensor  # (n, outputs)
    factor: Tensor  # lower Cholesky factor of the forecast's error covariance


class Block(nn.Module):
    """Draws (horizon, d) values from `inputs` numbers.

    There is one linear model for each of the `regimes`, the counts of known steps it may meet.
    """

    centre: Tensor
    whitening: Tensor
    bounds: Tensor
    reach: Tensor  # the longest feature vector in the data
    coefficients: Tensor
    factor: Tensor
    patched: Tensor
    solver_steps: Tensor  # 0: the flow adds nothing, and the residual is the noise itself

    def __init__(
        self, inputs: int, shape: tuple[int, int], regimes: int, size: BlockSize, path: GaussianPath
    ) -> None:
        super().__init__()
        outputs = shape[0] * shape[1]
        self.shape, self.path = shape, path
        self.regression = Regression(inputs, outputs, size)
        net: nn.Module
        if size.unet:
            net = UNet1d(*shape, inputs, *size.flow)
        else:
            net = FlowMLP(outputs, inputs, *size.flow, detail=size.detail)
        self.flow = Preconditioned(net, path)
        if size.patch_levels:
            self.patches = Patches(inputs, outputs, size.patch_levels)
        self.register_buffer("patched", torch.tensor(False))
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("whitening", torch.eye(inputs))
        self.register_buffer("bounds", torch.zeros(2, inputs))
        self.register_buffer("reach", torch.ones(()))
        self.register_buffer("coefficients", torch.zeros(regimes, inputs + 1, outputs))
        self.register_buffer("factor", torch.eye(outputs).repeat(regimes, 1, 1))
        self.register_buffer("solver_steps", torch.zeros((), dtype=torch.int64))

    def linear(self, inputs: Tensor, regime: int) -> Linear:
        features = ((inputs - self.centre) @ self.whitening).clamp(*self.bounds)
        coefficients = self.coefficients[regime]
        forecast = torch.addmm(
            coefficients[-1], inputs.clamp(-FARTHEST, FARTHEST), coefficients[:-1]
        )
        return Linear(SOFTENING * (features / SOFTENING).asinh(), forecast, self.factor[regime])

    def innovation(self, inputs: Tensor, regime: int, block: Tensor) -> tuple[Tensor, Tensor]:
        """The features, and the linear model's whitened error on `block`, (n, outputs)."""
        features, forecast, factor = self.linear(inputs, regime)
        error = block.flatten(1) - forecast
        return features, torch.linalg.solve_triangular(factor.T, error, upper=True, left=False)

    def mean_and_log_scale(self, features: Tensor) -> tuple[Tensor, Tensor]:
        # Past the data the networks fade out, so that the stable linear model brings a run back.
        distance = features.norm(dim=1, keepdim=True) / self.reach
        trust = ((FADE[1] - distance) / (FADE[1] - FADE[0])).clamp(0, 1)
        if not self.patched:
            mean, log_scale = self.regression(features)
            return trust * mean, trust * log_scale
        correction, error = self.patches(features)
        scale = error / MEAN_ABSOLUTE_SINH + FINEST_SCALE / self.factor[0].diagonal()
        return trust * (self.regression.mean(features) + correction), scale.log()

    def residual(self, features: Tensor, innovation: Tensor) -> tuple[Tensor, Tensor]:
        """What the flow has to model, (n, horizon, d), and the log scales divided out of it."""
        mean, log_scale = self.mean_and_log_scale(features)
        return ((innovation - mean) / log_scale.exp()).unflatten(1, self.shape), log_scale

    def solve(self, noise: Tensor, features: Tensor, steps: int) -> Tensor:
        if steps == 0:
            return noise
        return transport(self.flow, self.path, noise, features, ODESolver("midpoint", steps))

    def draw(self, noise: Tensor, inputs: Tensor, regime: int, solve: Solve | None) -> Tensor:
        features, forecast, factor = self.linear(inputs, regime)
        if solve is None:
            residual = self.solve(noise, features, int(self.solver_steps))
        else:
            residual = solve(self.flow, noise, features)
        mean, log_scale = self.mean_and_log_scale(features)
        residual = residual.sinh() if self.patched else residual
        innovation = torch.addcmul(mean, log_scale.exp(), residual.flatten(1))
        return torch.addmm(forecast, innovation, factor.T).view_as(noise)

    def log_prob(
        self, block: Tensor, inputs: Tensor, regime: int, generator: Generator
    ) -> Likelihood:
        features, innovation = self.innovation(inputs, regime, block)
        residual, log_scale = self.residual(features, innovation)
        if self.patched:
            log_scale = log_scale + residual.flatten(1).square().log1p() / 2
            residual = residual.asinh()
        if self.solver_steps == 0:
            value, error = row_sum(normal_log_prob(residual)), residual.new_zeros(len(block))
        else:
            value, error = log_prob(
                self.flow, self.path, residual, features, LIKELIHOOD_SOLVER, generator=generator
            )
        volume = log_scale.sum(1) + self.factor[regime].diagonal().log().sum()
        return Likelihood(value - volume, error)
