"""Derivatives of a field in x: Jacobian products along probes, and the divergence from them."""

from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dynflow.core.paths import Field
from dynflow.core.rows import row_sum

EXACT_UP_TO = 16  # dimensions; the exact trace takes one backward pass for each


class Probes(NamedTuple):
    """Vectors z, (count, batch, ...), with mean z z' = I: exactly, or in expectation."""

    vectors: Tensor
    exact: bool


def random_signs(shape: tuple[int, ...], like: Tensor, generator: Generator | None) -> Tensor:
    return torch.randint(2, shape, generator=generator, device=like.device).to(like) * 2 - 1


def draw_probes(
    x: Tensor,
    count: int,
    generator: Generator | None = None,
    mask: Tensor | None = None,
    exact: bool | None = None,
) -> Probes:
    """The scaled basis vectors in low dimension, else `count` random sign vectors (Hutchinson).

    `mask`, which broadcasts against x, is true for the coordinates that count.
    """
    size = x[0].numel()
    exact = size <= EXACT_UP_TO if exact is None else exact
    if exact:
        basis = size**0.5 * torch.eye(size, dtype=x.dtype, device=x.device)
        vectors = basis.reshape(size, 1, *x.shape[1:]).expand(size, *x.shape)
    else:
        vectors = random_signs((count, *x.shape), x, generator)
    return Probes(vectors if mask is None else vectors * mask, exact)


def jacobian_products(
    field: Field, x: Tensor, t: Tensor, cond: Any, vectors: Tensor
) -> tuple[Tensor, Tensor]:
    """The velocity v, and z' dv/dx for each z in `vectors`; differentiable if gradients are on.

    Reverse mode, because training through torch's forward mode gives LayerNorm wrong gradients.
    """
    differentiable = torch.is_grad_enabled()
    # Only the plain attention kernel has a second derivative.
    with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
        x = x if differentiable and x.requires_grad else x.detach().requires_grad_()
        velocity = field(x, t, cond)
        linked = velocity + 0 * x  # a field may ignore x
        products = [
            torch.autograd.grad(linked, x, z, retain_graph=True, create_graph=differentiable)[0]
            for z in vectors
        ]
    return velocity if differentiable else velocity.detach(), torch.stack(products)


def divergence(
    field: Field, x: Tensor, t: Tensor, cond: Any, probes: Probes
) -> tuple[Tensor, Tensor]:
    """The velocity, and z' (dv/dx) z for each probe, (count, batch). Their mean is div v."""
    velocity, products = jacobian_products(field, x, t, cond, probes.vectors)
    return velocity, torch.stack([row_sum(terms) for terms in products * probes.vectors])
