"""Probability paths from a prior at t = 0 to a data point x1 at t = 1."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Generator, Tensor

from dynflow.core.rows import per_row

# (x, t, cond) -> velocity shaped like x, with t of shape (batch,). Rows must not interact.
Field = Callable[[Tensor, Tensor, Any], Tensor]


class PathSample(NamedTuple):
    """A draw x from p_t(x | x1), and all that the loss needs to know about it.

    Every path obeys  sum(divergence + velocity * score) = -d/dt log p_t(x | x1).
    """

    x: Tensor
    velocity: Tensor  # u_t(x | x1), shaped like x
    divergence: Tensor  # each coordinate's share of div u, shaped like x
    jacobian: Callable[[Tensor], Tensor]  # z -> (du/dx) z; symmetric, with div u as its trace
    score: Tensor  # grad log p_t(x | x1), shaped like x
    surprise: Callable[[Tensor], Tensor]  # v -> score less the marginal score that v implies
    weight: Tensor  # of the squared velocity error, (batch,)
    width: Tensor  # spread of p_t(x | x1), which turns a divergence into a velocity, (batch,)


class Path(ABC):
    @abstractmethod
    def sample(self, x1: Tensor, t: Tensor, generator: Generator | None = None) -> PathSample:
        """Draw from p_t(x | x1), for x1 of shape (batch, ...) and t of shape (batch,)."""

    @abstractmethod
    def prior(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise into a draw from p_0."""

    def tangent(self, vector: Tensor) -> Tensor:
        """Project a vector onto the space in which x moves."""
        return vector

    def time(self, progress: Tensor) -> Tensor:
        """t for a progress in [0, 1]. Training and the solvers are uniform in progress.

        t = 1 - (1 - progress)^2 spends more of both near the data, where the detail is.
        """
        return progress * (2 - progress)

    def pace(self, progress: Tensor) -> Tensor:
        """dt / d(progress)."""
        return 2 * (1 - progress)

    def spread(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """The typical size of x_t, and its rate of change. The solvers follow x over this size."""
        return torch.ones_like(t), torch.zeros_like(t)


class Schedule(NamedTuple):
    """x_t = alpha x1 + sigma noise; the rates are derivatives in t."""

    alpha: Tensor
    sigma: Tensor
    alpha_rate: Tensor
    sigma_rate: Tensor

    @property
    def spread(self) -> Tensor:
        """The deviation of x_t for data of unit variance."""
        return torch.hypot(self.alpha, self.sigma)

    @property
    def spread_rate(self) -> Tensor:
        return (self.alpha * self.alpha_rate + self.sigma * self.sigma_rate) / self.spread

    @property
    def cross(self) -> Tensor:
        """alpha' sigma - alpha sigma', positive. Velocity, score and denoiser convert with it."""
        return self.alpha_rate * self.sigma - self.alpha * self.sigma_rate

    def denoised(self, x: Tensor, velocity: Tensor) -> Tensor:
        """E[x1 | x], from the marginal velocity at x."""
        return (self.sigma * velocity - self.sigma_rate * x) / self.cross

    def score(self, x: Tensor, velocity: Tensor) -> Tensor:
        """grad log p_t(x), from the marginal velocity at x."""
        return (self.alpha * velocity - self.alpha_rate * x) / (self.cross * self.sigma)


@dataclass(frozen=True, kw_only=True)
class GaussianPath(Path):
    """p_t(x | x1) = N(alpha_t x1, sigma_t^2 I).

    `weighting` says what the squared error measures: "unit" is the velocity, scaled so that its
    target has unit variance at every t; "noise" is the noise, as in a diffusion model.
    """

    weighting: Literal["unit", "noise"] = "unit"

    @abstractmethod
    def schedule(self, t: Tensor) -> Schedule:
        """The coefficients at t, each shaped like t."""

    def sample(self, x1: Tensor, t: Tensor, generator: Generator | None = None) -> PathSample:
        noise = torch.randn(x1.shape, generator=generator, dtype=x1.dtype, device=x1.device)
        s = self.schedule(per_row(t, x1))
        scale = s.spread if self.weighting == "unit" else s.alpha
        velocity = s.alpha_rate * x1 + s.sigma_rate * noise
        return PathSample(
            x=s.alpha * x1 + s.sigma * noise,
            velocity=velocity,
            divergence=(s.sigma_rate / s.sigma).expand_as(x1),
            jacobian=lambda z: s.sigma_rate / s.sigma * z,
            score=-noise / s.sigma,
            surprise=lambda v: s.alpha / (s.cross * s.sigma) * (velocity - v),
            weight=(scale / s.cross).square().flatten(),
            width=s.sigma.flatten(),
        )

    def spread(self, t: Tensor) -> tuple[Tensor, Tensor]:
        s = self.schedule(t)
        return s.spread, s.spread_rate

    def prior(self, noise: Tensor) -> Tensor:
        return self.schedule(noise.new_zeros(())).spread * noise

    def prior_log_prob(self, x: Tensor) -> Tensor:
        """log p_0 of each coordinate."""
        deviation = self.schedule(x.new_zeros(())).spread
        return normal_log_prob(x / deviation) - deviation.log()


@dataclass(frozen=True)
class OTPath(GaussianPath):
    """Straight lines: alpha = t, sigma = 1 - (1 - sigma_min) t."""

    sigma_min: float = 1e-3

    def schedule(self, t: Tensor) -> Schedule:
        one = torch.ones_like(t)
        return Schedule(t, (1 - t) + self.sigma_min * t, one, (self.sigma_min - 1) * one)


@dataclass(frozen=True)
class VPPath(GaussianPath):
    """Variance preserving: alpha^2 = (1 - sigma_min^2) exp(-int_t^1 beta) = 1 - sigma^2.

    beta falls linearly from beta_max at t = 0 to beta_min at t = 1.
    """

    beta_min: float = 0.1
    beta_max: float = 20.0
    sigma_min: float = 1e-3

    def schedule(self, t: Tensor) -> Schedule:
        beta = self.beta_min + (self.beta_max - self.beta_min) * (1 - t)
        decay = (self.beta_min + beta) / 2 * (1 - t)
        alpha = (1 - self.sigma_min**2) ** 0.5 * torch.exp(-decay / 2)
        sigma = (self.sigma_min**2 * torch.exp(-decay) - torch.expm1(-decay)).sqrt()
        alpha_rate = alpha * beta / 2
        return Schedule(alpha, sigma, alpha_rate, -alpha * alpha_rate / sigma)


@dataclass(frozen=True)
class VEPath(GaussianPath):
    """Variance exploding: alpha = 1, and sigma falls geometrically from sigma_max to sigma_min."""

    sigma_min: float = 1e-3
    sigma_max: float = 300.0

    def schedule(self, t: Tensor) -> Schedule:
        rate = torch.full_like(t, self.sigma_min / self.sigma_max).log()
        sigma = self.sigma_max * torch.exp(rate * t)
        return Schedule(torch.ones_like(t), sigma, torch.zeros_like(t), rate * sigma)

    def time(self, progress: Tensor) -> Tensor:
        return progress  # log sigma is already uniform in t

    def pace(self, progress: Tensor) -> Tensor:
        return torch.ones_like(progress)


PATHS: dict[str, type[GaussianPath]] = {"ot": OTPath, "vp": VPPath, "ve": VEPath}


def normal_log_prob(z: Tensor) -> Tensor:
    return -(z.square() + math.log(2 * math.pi)) / 2
