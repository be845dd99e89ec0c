"""A density on a thin attractor, as a mixture of small curved charts, fitted in closed form."""

import math
from typing import Any

import torch
from scipy.spatial import KDTree
from torch import Generator, Tensor, nn

from dynflow.trajectories.polynomials import monomials

# Points in a chart, beyond the terms of its longest quadratic. Smaller charts measured better.
USUAL_SPARE_POINTS, FEWEST_SPARE_POINTS = 14, 4
MOST_POINTS = 64
QUANTILES = 17
RIDGE = 1e-6


class Atlas(nn.Module):
    """In a chart's principal axes, widest first, each coordinate is a quadratic of the earlier
    ones plus a residual with tabulated quantiles. So a chart is as thin as its points are."""

    shares: Tensor  # cumulative, from 0 to 1, (charts + 1,)
    centres: Tensor  # (charts, d)
    axes: Tensor  # (charts, d, d): rows, each as long as the points' deviation along it
    curves: Tensor  # (charts, d, terms)
    quantiles: Tensor  # (charts, d, QUANTILES)
    extent: Tensor  # (charts, 2, d): each coordinate's least and greatest value

    def __init__(self) -> None:
        super().__init__()
        for name in "shares", "centres", "axes", "curves", "quantiles", "extent":
            self.register_buffer(name, torch.zeros(0))
        self.register_load_state_dict_pre_hook(_take_shapes)

    def forward(self, noise: Tensor) -> Tensor:
        """Standard normal noise, (n, d) -> points. Its first column also picks the chart."""
        levels = torch.special.ndtr(noise.double())
        chart = torch.searchsorted(self.shares[1:-1], levels[:, 0].contiguous())
        within = (levels[:, 0] - self.shares[chart]) / self.shares.diff()[chart]
        places = torch.cat([within[:, None], levels[:, 1:]], 1).to(noise) * (QUANTILES - 1)
        below = places.long().clamp(max=QUANTILES - 2)
        ends = self.quantiles[chart].gather(2, torch.stack([below, below + 1], 2))
        residuals = ends[..., 0].lerp(ends[..., 1], places - below)

        local = noise[:, :0]
        for j in range(noise.shape[1]):
            terms = monomials(local, 2)
            value = (terms * self.curves[chart, j, : terms.shape[1]]).sum(1) + residuals[:, j]
            local = torch.cat([local, value.clamp(*self.extent[chart, :, j].T)[:, None]], 1)
        return self.centres[chart] + (local[:, :, None] * self.axes[chart]).sum(1)

    def fit(self, points: Tensor, generator: Generator) -> None:
        points = points[torch.randperm(len(points), generator=generator)].double()
        chart = _cluster(points)
        counts, size = chart.bincount(), points.shape[1]
        # Each chart's points side by side; `real` is false where a small chart repeats its own.
        slots = torch.arange(MOST_POINTS)
        real = (slots < counts[:, None])[..., None]
        firsts = (counts.cumsum(0) - counts)[:, None]
        members = points[chart.argsort(stable=True)[firsts + slots % counts[:, None]]]

        centres = members.mean(1, keepdim=True)
        _, lengths, directions = torch.linalg.svd(members - centres, full_matrices=False)
        lengths = lengths[..., None] / MOST_POINTS**0.5 + 1e-9
        local = (members - centres) @ (directions / lengths).mT
        self.curves = torch.zeros(len(counts), size, math.comb(size + 1, 2))
        self.quantiles = torch.zeros(len(counts), size, QUANTILES)
        for j in range(size):
            terms, target = monomials(local[..., :j], 2), local[..., j, None]
            gram = terms.mT @ terms + RIDGE * MOST_POINTS * torch.eye(terms.shape[2])
            curve = torch.linalg.solve(gram, terms.mT @ target)
            residuals = (target - terms @ curve).where(real, torch.nan)[..., 0]
            self.curves[:, j, : terms.shape[2]] = curve[..., 0]
            levels = torch.linspace(0, 1, QUANTILES, dtype=torch.float64)
            self.quantiles[:, j] = residuals.nanquantile(levels, dim=1).T
        self.shares = nn.functional.pad(counts.cumsum(0), (1, 0)).double() / len(points)
        self.centres, self.axes = centres[:, 0].float(), (directions * lengths).float()
        self.extent = 1.2 * torch.stack(local.aminmax(dim=1), 1).float()


def _cluster(points: Tensor) -> Tensor:
    """Each point's chart, by a few rounds of k-means that drop the charts with too few points."""
    terms = math.comb(points.shape[1] + 1, 2)
    centres = points[: len(points) // (terms + USUAL_SPARE_POINTS)]
    for moving in True, True, False, False:
        tree = KDTree(centres.numpy())
        chart = torch.from_numpy(tree.query(points.numpy(), workers=torch.get_num_threads())[1])
        counts = chart.bincount(minlength=len(centres))
        if moving:
            centres = torch.zeros_like(centres).index_add(0, chart, points) / counts[:, None]
        centres = centres[counts >= terms + FEWEST_SPARE_POINTS]
    return chart


def _take_shapes(atlas: Atlas, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """The number of charts comes from the data, so only a saved state knows it."""
    for name, _buffer in list(atlas.named_buffers()):
        setattr(atlas, name, torch.empty_like(state[prefix + name]))
