"""Local polynomials that take out the error a network leaves on noise-free data.

Gradient descent stalls near a relative error of 1e-5, which is enough to change the rare events
of a chaotic system. That error is smooth, so least squares on small boxes of feature space
removes most of it, in closed form.
"""

import math

import torch
from torch import Generator, Tensor, nn

from dynflow.trajectories.polynomials import monomials

MOST_TERMS = 100
MOST_LEVELS = 10
ROWS_PER_TERM = 16
RIDGE = 1e-9


def degree_for(inputs: int) -> int | None:
    """The degree of polynomial that this many inputs allow, if any."""
    return next((d for d in (3, 2) if math.comb(inputs + d, d) <= MOST_TERMS), None)


def levels_for(inputs: int, rows: int) -> int:
    """How often feature space can be halved with this many examples; 0 if patches do not suit."""
    if (degree := degree_for(inputs)) is None:
        return 0
    boxes = rows / (ROWS_PER_TERM * math.comb(inputs + degree, degree))
    return min(MOST_LEVELS, int(math.log2(max(boxes, 1))))


class Patches(nn.Module):
    """A k-d tree of 2^levels boxes, each with a polynomial and the size of its remaining error."""

    axis: Tensor
    threshold: Tensor
    frame: Tensor
    coefficients: Tensor
    errors: Tensor

    def __init__(self, inputs: int, outputs: int, levels: int) -> None:
        super().__init__()
        self.levels, self.degree = levels, degree_for(inputs) or 1
        boxes, terms = 2**levels, math.comb(inputs + self.degree, inputs)
        self.register_buffer("axis", torch.zeros(boxes, dtype=torch.int64))  # by node, from 1
        self.register_buffer("threshold", torch.zeros(boxes))
        self.register_buffer("frame", torch.ones(boxes, inputs + 1))  # centre and radius
        self.register_buffer("coefficients", torch.zeros(boxes, outputs, terms))
        self.register_buffer("errors", torch.ones(boxes, 2, outputs))  # largest before, mean after

    @torch.no_grad()  # too small a correction to matter to a gradient
    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The correction, and the mean size of the error left after it, each (n, outputs)."""
        box = self._box(features)
        terms = self._terms(features, self.frame.index_select(0, box))
        correction = (self.coefficients.index_select(0, box) * terms[:, None]).sum(2)
        largest, left = self.errors.index_select(0, box).unbind(1)
        return correction.clamp(-largest, largest), left  # a polynomial must not extrapolate

    def fit(self, features: Tensor, errors: Tensor, generator: Generator) -> None:
        self._grow(features, errors.norm(dim=1), generator)
        box = self._box(features)
        counts = box.bincount(minlength=2**self.levels).tolist()
        for index, rows in enumerate(box.argsort(stable=True).split(counts)):
            if len(rows):
                rows = rows[: 4 * ROWS_PER_TERM * self.coefficients.shape[2]]
                self._fit_box(index, features[rows], errors[rows].double())
            else:
                self.errors[index] = errors.abs().mean(0)

    def _grow(self, features: Tensor, size: Tensor, generator: Generator) -> None:
        """Halve each box across its widest axis. Boxes are smallest where the error is largest."""
        chances = size + size.median() + 1e-12
        points = features[
            torch.multinomial(chances, 64 * 2**self.levels, True, generator=generator)
        ]
        node = torch.ones(len(points), dtype=torch.int64)
        for level in range(self.levels):
            nodes = slice(2**level, 2 ** (level + 1))

            def mean(values: Tensor, node: Tensor = node) -> Tensor:
                sums = values.new_zeros(2**self.levels, values.shape[1]).index_add(0, node, values)
                return sums / node.bincount(minlength=len(sums)).clamp(min=1)[:, None]

            centre = mean(points)
            self.axis[nodes] = mean((points - centre[node]).square())[nodes].argmax(1)
            self.threshold[nodes] = centre[nodes].gather(1, self.axis[nodes, None])[:, 0]
            node = self._descend(points, node)

    def _fit_box(self, index: int, features: Tensor, errors: Tensor) -> None:
        centre = features.mean(0)
        radius = (features - centre).square().sum(1).mean().sqrt() + 1e-6
        self.frame[index] = torch.cat([centre, radius[None]])
        terms = self._terms(features, self.frame[index, None]).double()
        gram = terms.T @ terms + RIDGE * len(terms) * torch.eye(terms.shape[1])
        projection = torch.linalg.solve(gram, terms.T)
        coefficients = projection @ errors
        leverage = (terms * projection.T).sum(1, keepdim=True)
        left_out = (errors - terms @ coefficients) / (1 - leverage).clamp(min=1e-9)
        largest = errors.abs().amax(0)
        self.coefficients[index] = coefficients.T
        self.errors[index] = torch.stack([largest, left_out.abs().minimum(largest).mean(0)])

    def _descend(self, features: Tensor, node: Tensor) -> Tensor:
        values = features.gather(1, self.axis.index_select(0, node)[:, None])[:, 0]
        return 2 * node + (values > self.threshold.index_select(0, node))

    def _box(self, features: Tensor) -> Tensor:
        node = torch.ones(len(features), dtype=torch.int64)
        for _ in range(self.levels):
            node = self._descend(features, node)
        return node - 2**self.levels

    def _terms(self, features: Tensor, frame: Tensor) -> Tensor:
        return monomials((features - frame[:, :-1]) / frame[:, -1:], self.degree)
