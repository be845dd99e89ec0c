"""Flow and divergence matching (Huang et al., ICML 2025).

With u the path's conditional velocity, s its conditional score and v the field:

    flow term         w |u - v|^2
    residual          r = (div u - div v) + (u - v) . s
    matrix residual   R = (du/dx - dv/dx) + (u - v) s',  whose trace is r

At the true field, R and r have mean zero given x. docs/method.md derives the estimators.
"""

from dataclasses import dataclass, replace
from dataclasses import field as default
from typing import Any, Literal, NamedTuple, get_args

import torch
from torch import Generator, Tensor

from dynflow.core.divergence import divergence, draw_probes, jacobian_products, random_signs
from dynflow.core.errors import DynflowError, unknown
from dynflow.core.paths import PATHS, Field, OTPath, Path, PathSample
from dynflow.core.rows import per_row, row_sum, take

Estimator = Literal["jacobian", "squared", "paper"]

DIFFERENCE_STEP = 0.02  # in widths of the path
VARIANCE_FLOOR = 1.0  # keeps the inverse-variance weights bounded
NARROW_WIDTH = 0.125  # the control variate helps where the path is narrower than about this


class Loss(NamedTuple):
    total: Tensor
    flow: Tensor
    divergence: Tensor  # weighted, so that total = flow + divergence


@dataclass(frozen=True)
class FDMLoss:
    """`FDMLoss(path)(field, x1, cond).total` is the loss of a batch, for x1 of any shape.

    Args:
        path: The probability path.
        divergence_weight: Scales the divergence term; 0 is plain flow matching. The default
            suits "jacobian" and "squared" in any dimension, for data of about unit variance.
        estimator: "jacobian" matches R along a random direction; "squared" matches r; "paper" is
            E|r|, equation 13 as written, whose minimum is not the true field.
        fraction: The share of the batch that gets the "jacobian" term.
        differences: Take that term's derivative as a finite difference, within the one forward
            pass. Much cheaper, but only for a smooth, deterministic field in float32 or better:
            no dropout or batch normalisation.
    """

    path: Path = default(default_factory=OTPath)
    divergence_weight: float = 1.0
    estimator: Estimator = "jacobian"
    fraction: float = 1.0
    differences: bool = False

    def __post_init__(self) -> None:
        if self.estimator not in get_args(Estimator):
            raise unknown("estimator", self.estimator, get_args(Estimator))
        if not (0 < self.fraction <= 1 and self.divergence_weight >= 0):
            raise DynflowError("fraction must be in (0, 1], and divergence_weight at least 0")

    def __call__(
        self,
        field: Field,
        x1: Tensor,
        cond: Any = None,
        *,
        mask: Tensor | None = None,
        generator: Generator | None = None,
    ) -> Loss:
        """The mean over rows and coordinates.

        Tensors in `cond` have the batch first. `mask`, which broadcasts against x1, is true for
        the coordinates that count. Without a `generator`, torch's global stream is used.
        """
        t = self.path.time(_stratified(x1, generator))
        sample = self.path.sample(x1, t, generator)
        keep = torch.ones_like(x1) if mask is None else mask.expand_as(x1).to(x1)
        if self.divergence_weight == 0:
            velocity, term = field(sample.x, t, cond), x1.new_zeros(())
        else:
            estimate = self._jacobian if self.estimator == "jacobian" else self._trace
            velocity, term = estimate(field, sample, t, cond, keep, generator)
        count = keep.sum().clamp(min=1)
        flow = (sample.weight * row_sum(keep * (sample.velocity - velocity).square())).sum() / count
        term = self.divergence_weight * term / count
        return Loss(flow + term, flow, term)

    def _jacobian(
        self,
        field: Field,
        sample: PathSample,
        t: Tensor,
        cond: Any,
        keep: Tensor,
        generator: Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """|R z|^2 over its variance given x, plus a multiple of r that cancels gradient noise."""
        rows = slice(max(1, round(self.fraction * len(t))))
        z = self.path.tangent(keep * random_signs(keep.shape, keep, generator))
        stretch, z, keep = sample.jacobian(z)[rows], z[rows], keep[rows]
        width, weight = per_row(sample.width[rows], z), per_row(sample.weight[rows], z)
        velocity, slope = self._slope(field, sample.x, t, cond, z, DIFFERENCE_STEP * width)
        error, mismatch = (sample.velocity - velocity)[rows], stretch - slope

        # With the gradient stopped, this is a regression of dv/dx on an unbiased target.
        surprise = sample.surprise(velocity.detach())[rows]
        if self.differences:  # R z
            residual = mismatch + error.detach() * _dot(surprise, z)
        else:  # z' R
            residual = mismatch + _dot(error.detach(), z) * surprise
        size, scale = _dot(keep, keep).clamp(min=1), weight * width**2
        variance = scale * _dot(keep, mismatch.detach().square()) / size + VARIANCE_FLOOR
        matching = 3 * scale * residual.square() / ((size + 1) * variance)

        # The mean of r is zero for every field (Stein), and its noise mirrors the flow term's.
        r = z * mismatch + error * sample.score[rows]
        control = 2 * scale * sample.divergence[rows] * torch.exp(-width / NARROW_WIDTH) * r
        return velocity, (keep * (matching + control)).sum()

    def _slope(
        self, field: Field, x: Tensor, t: Tensor, cond: Any, z: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor]:
        """v on every row, and its derivative along z on the first rows."""
        n, probed = len(x), slice(len(z))
        if self.differences:
            rows = torch.arange(n + len(z), device=x.device) % n
            both = field(torch.cat([x, x[probed] + step * z]), t[rows], take(cond, rows))
            return both[:n], (both[n:] - both[probed]) / step
        velocity, (slope,) = jacobian_products(
            field, x[probed], t[probed], take(cond, probed), z[None]
        )
        if len(z) < n:
            rest = slice(len(z), None)
            velocity = torch.cat([velocity, field(x[rest], t[rest], take(cond, rest))])
        return velocity, slope

    def _trace(
        self,
        field: Field,
        sample: PathSample,
        t: Tensor,
        cond: Any,
        keep: Tensor,
        generator: Generator | None,
    ) -> tuple[Tensor, Tensor]:
        """|r| as in the paper, or r^2 with the gradient stopped through its second term."""
        probes = draw_probes(sample.x, 2, generator, keep)
        probes = probes._replace(vectors=self.path.tangent(probes.vectors))
        velocity, traces = divergence(field, sample.x, t, cond, probes)
        v = velocity if self.estimator == "paper" else velocity.detach()
        r = row_sum(keep * (sample.divergence + (sample.velocity - v) * sample.score)) - traces
        if self.estimator == "paper":
            return velocity, (r.mean(0).abs() * row_sum(keep)).sum()
        # Squaring one random probe's estimate would add its variance and move the fixed point.
        squared = r.mean(0).square() if probes.exact else r[0] * r[1]
        return velocity, (sample.weight * sample.width**2 * squared).sum() / 4


def named_loss(loss: str, path: str) -> FDMLoss:
    """The paper's three objectives, for dynflow's own networks."""
    if loss not in (names := ["fdm", "fm", "diffusion"]):
        raise unknown("loss", loss, names)
    if path not in PATHS:
        raise unknown("path", path, PATHS)
    chosen = PATHS[path](weighting="noise" if loss == "diffusion" else "unit")
    return FDMLoss(chosen, divergence_weight=float(loss == "fdm"), differences=True)


def held_out_loss(loss: FDMLoss, field: Field, x1: Tensor, cond: Any = None) -> float:
    """The flow term alone, with the same noise on every call, so that checkpoints compare."""
    generator = torch.Generator(x1.device).manual_seed(0)
    return float(replace(loss, divergence_weight=0)(field, x1, cond, generator=generator).flow)


def _stratified(x1: Tensor, generator: Generator | None) -> Tensor:
    """A uniform number for each row. Golden-ratio steps spread any run of rows evenly."""
    shift = torch.rand((), generator=generator, device=x1.device)
    return (shift + (5**0.5 - 1) / 2 * torch.arange(len(x1), device=x1.device)).frac().to(x1)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return per_row(row_sum(a * b), a)
