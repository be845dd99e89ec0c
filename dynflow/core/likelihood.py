"""The density that a field's ODE gives to a point."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from dynflow.core.divergence import divergence, draw_probes
from dynflow.core.errors import whole_number
from dynflow.core.paths import Field, GaussianPath
from dynflow.core.rows import pieces, row_sum, take
from dynflow.core.solvers import ODESolver, scaled_rate


class Likelihood(NamedTuple):
    value: Tensor  # nats, (batch,)
    standard_error: Tensor  # of the trace estimate; zero where the trace is exact


def log_prob(
    field: Field,
    path: GaussianPath,
    x: Tensor,
    cond: Any = None,
    solver: ODESolver | None = None,
    probes: int = 8,
    generator: Generator | None = None,
) -> Likelihood:
    """log p_1(x) = log p_0(x_0) - int_0^1 div v dt, along the flow that ends at x, (batch, ...).

    Differentiable in x and the field's parameters. Under `torch.no_grad` memory stays bounded.
    """
    whole_number("probes", probes, least=2)
    parts = [
        _log_prob(field, path, x[rows], take(cond, rows), solver or ODESolver(), probes, generator)
        for rows in pieces(len(x), probes * x.shape[1:].numel())
    ]
    return Likelihood(*map(torch.cat, zip(*parts, strict=True)))


def _log_prob(
    field: Field,
    path: GaussianPath,
    x: Tensor,
    cond: Any,
    solver: ODESolver,
    count: int,
    generator: Generator | None,
) -> Likelihood:
    # Probes stay fixed along the flow, so each gives an independent estimate of the integral.
    probes = draw_probes(x, count, generator)
    flow = scaled_rate(field, path, cond)
    size = x[0].numel()

    def rate(progress: Tensor, state: Tensor) -> Tensor:
        y = state[:, :size].reshape_as(x)
        change, traces = divergence(lambda y, t, _: flow(t, y), y, progress, None, probes)
        traces = traces.mean(0, keepdim=True) if probes.exact else traces
        return torch.cat([change.reshape(-1, size), traces.T], 1)

    first, last = path.spread(x.new_tensor([0.0, 1.0]))[0]
    integrals = x.new_zeros(len(x), 1 if probes.exact else count)
    state = solver.integrate(rate, torch.cat([x.reshape(-1, size) / last, integrals], 1), 1, 0)
    y, integrals = state[:, :size], state[:, size:]
    value = row_sum(path.prior_log_prob(y * first)) + size * (first / last).log()
    error = torch.zeros_like(value) if probes.exact else integrals.detach().std(1) / count**0.5
    return Likelihood(value + integrals.mean(1), error)
