"""SOAP: Adam in the eigenbasis of each weight's gradient covariance (Vyas et al. 2024).

It reaches a given error in far fewer steps than Adam on the small networks that a CPU affords,
and torch does not ship it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

# A longer side is left unrotated: its eigendecomposition would cost more than it saves.
LONGEST_ROTATED_SIDE = 512
STEPS_PER_BASIS = 40
BETAS = (0.95, 0.99)


class SOAP:
    """For a gradient matrix G, run Adam on L' G R, and rotate its update back.

    L and R are the eigenvectors of running means of G G' and G' G. Vectors get plain Adam.
    Not a torch Optimizer, whose first step spends seconds importing the compiler.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self.states = [_initial_state(_as_matrix(weight.detach())) for weight in self.weights]

    @torch.no_grad()
    def step(self, lr: float) -> None:
        """Update the weights from their gradients, and clear those."""
        for weight, state in zip(self.weights, self.states, strict=True):
            if weight.grad is not None:
                self._update(weight, _as_matrix(weight.grad), state, lr)
                weight.grad = None

    def _update(
        self, weight: Tensor, gradient: Tensor, state: dict[str, Tensor], lr: float
    ) -> None:
        beta1, beta2 = BETAS
        step = int(state["step"].add_(1))

        if step % 4 == 1:  # the covariances move slowly
            for side, matrix in _sides(gradient, state):
                state[f"{side}_covariance"].addmm_(matrix, matrix.T, beta=0.95)
        if step % STEPS_PER_BASIS == 1 or step in (5, 13):
            _renew_bases(state)

        rotated = _rotate(gradient, state.get("left"), state.get("right"))
        state["mean"].lerp_(rotated, 1 - beta1)
        state["square"].mul_(beta2).addcmul_(rotated, rotated, value=1 - beta2)
        update = state["mean"] / state["square"].sqrt().add_(1e-12)
        update = _unrotate(update, state.get("left"), state.get("right"))
        debias = (1 - beta2**step) ** 0.5 / (1 - beta1**step)
        weight.add_(update.view_as(weight), alpha=-lr * debias)


def _as_matrix(values: Tensor) -> Tensor:
    return values.flatten(1) if values.ndim > 1 else values


def _initial_state(gradient: Tensor) -> dict[str, Tensor]:
    state = {name: torch.zeros_like(gradient) for name in ("mean", "square")}
    if gradient.ndim == 2:
        for side, size in zip(("left", "right"), gradient.shape, strict=True):
            if 1 < size <= LONGEST_ROTATED_SIDE:
                state[side] = torch.eye(size).to(gradient)
                state[f"{side}_covariance"] = gradient.new_zeros(size, size)
    return state | {"step": torch.zeros((), dtype=torch.float64)}


def _sides(matrix: Tensor, state: dict[str, Tensor]) -> list[tuple[str, Tensor]]:
    """Each rotated side, with a view of the matrix that has that side first."""
    return [(s, matrix if s == "left" else matrix.T) for s in ("left", "right") if s in state]


def _renew_bases(state: dict[str, Tensor]) -> None:
    for (side, mean), (_, square) in zip(
        _sides(state["mean"], state), _sides(state["square"], state), strict=True
    ):
        covariance = state[f"{side}_covariance"].cpu().double()
        basis = torch.linalg.eigh(covariance).eigenvectors.to(mean).contiguous()
        change = basis.T @ state[side]
        mean.copy_(change @ mean)
        square.copy_(change.square() @ square)
        state[side] = basis


def _rotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left.T @ matrix
    return matrix if right is None else matrix @ right


def _unrotate(matrix: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left @ matrix
    return matrix if right is None else matrix @ right.T
