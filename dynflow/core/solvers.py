"""Carrying noise to data along a field: as an ODE (torchdiffeq) or as an SDE (torchsde).

Both follow y = x / spread(t) as a function of the path's progress. For standard normal data y
does not move at all, so few steps go a long way on any path.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dynflow.core.errors import DynflowError, positive_number, unknown, whole_number
from dynflow.core.paths import Field, GaussianPath, Path
from dynflow.core.rows import pieces, row_sum, take

Rate = Callable[[Tensor, Tensor], Tensor]  # (progress, state) -> d state / d progress


@dataclass(frozen=True)
class ODESolver:
    """`steps` equal steps of euler, midpoint or rk4; or dopri5, adaptive, to a `tolerance`.

    With fixed steps no sample depends on its neighbours. With dopri5 they share their steps, and
    each of them meets the tolerance.
    """

    method: str = "dopri5"
    steps: int = 32
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        _check(self, ["euler", "midpoint", "rk4", "dopri5"])

    def integrate(self, rate: Rate, state: Tensor, start: float, end: float) -> Tensor:
        from torchdiffeq import odeint  # slow to import

        span = state.new_tensor([start, end])
        options: dict[str, Any]
        if self.method == "dopri5":
            # Land on the end: past it, the fields are singular.
            options = {"step_t": span[1:], "norm": _worst_row, "dtype": state.dtype}
        else:
            options = {"grid_constructor": lambda _, y, t: _grid(t, self.steps)}
        return odeint(
            lambda progress, y: rate(progress.clamp(0, 1), y),
            state,
            span,
            method=self.method,
            rtol=self.tolerance,
            atol=self.tolerance,
            options=options,
        )[-1]


@dataclass(frozen=True)
class SDESolver:
    """`steps` equal steps of euler (Euler-Maruyama) or srk; given a `tolerance`, adaptive."""

    method: str = "euler"
    steps: int = 250
    tolerance: float | None = None

    def __post_init__(self) -> None:
        _check(self, ["euler", "srk"])

    def integrate(self, drift: Rate, diffusion: Rate, state: Tensor, seed: int) -> Tensor:
        import torchsde  # slow to import

        class Equation:
            noise_type, sde_type = "diagonal", "ito"

            def f(self, progress: Tensor, flat: Tensor) -> Tensor:
                return drift(progress.to(flat), flat.view_as(state)).reshape_as(flat)

            def g(self, progress: Tensor, flat: Tensor) -> Tensor:
                return diffusion(progress.to(flat), flat).expand_as(flat)

        flat = state.reshape(len(state), -1)
        brownian = torchsde.BrownianInterval(
            size=flat.shape,
            dtype=flat.dtype,
            device=flat.device,
            entropy=seed,
            dt=1 / self.steps,
            levy_area_approximation="space-time" if self.method == "srk" else "none",
        )
        span = torch.tensor([0, 1], dtype=torch.float64)
        tolerances = {"rtol": self.tolerance, "atol": self.tolerance} if self.tolerance else {}
        return torchsde.sdeint(
            Equation(),
            flat,
            span,
            bm=brownian,
            method=self.method,
            dt=1 / self.steps,
            adaptive=bool(self.tolerance),
            **tolerances,
        )[-1].view_as(state)


Solver = ODESolver | SDESolver


def transport(
    field: Field,
    path: Path,
    noise: Tensor,
    cond: Any = None,
    solver: Solver | None = None,
    seed: int = 0,
) -> Tensor:
    """Samples from standard normal `noise`, (batch, ...). `seed` drives an SDE's Brownian motion.

    Works through the batch in pieces, so under `torch.no_grad` memory stays bounded.
    """
    solver = solver or ODESolver()
    first, last = path.spread(noise.new_tensor([0.0, 1.0]))[0]
    seeds = torch.Generator().manual_seed(seed)
    samples = torch.empty_like(noise)
    for rows in pieces(len(noise), noise.shape[1:].numel()):
        y, part = path.prior(noise[rows]) / first, take(cond, rows)
        if isinstance(solver, ODESolver):
            y = solver.integrate(scaled_rate(field, path, part), y, 0, 1)
        elif isinstance(path, GaussianPath):
            entropy = int(torch.randint(2**62, (), generator=seeds))
            y = solver.integrate(*_langevin(field, path, part), y, entropy)
        else:
            raise DynflowError("an SDE sampler needs a Gaussian path: use an ODESolver")
        samples[rows] = y * last
    return samples


def scaled_rate(field: Field, path: Path, cond: Any) -> Rate:
    """dy / d(progress) = pace (v - y spread') / spread."""

    def rate(progress: Tensor, y: Tensor) -> Tensor:
        t = path.time(progress)
        spread, spread_rate = path.spread(t)
        velocity = field(y * spread, t.expand(len(y)), cond)
        return (velocity - y * spread_rate) * (path.pace(progress) / spread)

    return rate


def _langevin(field: Field, path: GaussianPath, cond: Any) -> tuple[Rate, Rate]:
    """Drift and diffusion of y for dx = (v + D score) dt + sqrt(2 D) dW, whose marginals are p_t.

    That holds for any D. Reverse diffusion has D = sigma cross / alpha, which is infinite at the
    OT path's start, hence the floor under alpha.
    """

    def diffusivity(t: Tensor) -> Tensor:
        s = path.schedule(t)
        return s.sigma * s.cross / s.alpha.clamp(min=0.1)

    def corrected(x: Tensor, t: Tensor, cond: Any) -> Tensor:
        velocity = field(x, t, cond)
        return velocity + diffusivity(t[0]) * path.schedule(t[0]).score(x, velocity)

    def diffusion(progress: Tensor, y: Tensor) -> Tensor:
        t = path.time(progress)
        return (2 * diffusivity(t) * path.pace(progress).clamp(min=0)).sqrt() / path.spread(t)[0]

    return scaled_rate(corrected, path, cond), diffusion


def _check(solver: "Solver", methods: list[str]) -> None:
    if solver.method not in methods:
        raise unknown("solver method", solver.method, methods)
    whole_number("steps", solver.steps)
    if solver.tolerance is not None:
        positive_number("tolerance", solver.tolerance)


def _grid(span: Tensor, steps: int) -> Tensor:
    return torch.linspace(float(span[0]), float(span[-1]), steps + 1).to(span)


def _worst_row(error: Tensor) -> Tensor:
    return (row_sum(error.square()) / error[0].numel()).max().sqrt()
