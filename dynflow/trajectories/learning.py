"""Training a forecaster: each block's linear model, then its mean and scale, then its flow."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from dynflow.core.errors import DynflowError
from dynflow.core.loss import FDMLoss, held_out_loss
from dynflow.core.rows import pieces
from dynflow.core.seeding import stream
from dynflow.core.training import Stage, Task
from dynflow.trajectories.block import Block, Regression
from dynflow.trajectories.forecaster import Forecaster
from dynflow.trajectories.linear import error_factor, ridge, whiten
from dynflow.trajectories.runs import MANY_RUNS, Places, Runs

MOST_VALUES = 2**25  # in one block's examples; a random choice of them stands in for more
LINEAR_VALUES = 2**22
VALIDATION_ROWS = 8192
SHORT_RECORD = 20_000  # examples
NOISE_FREE = 0.1  # the network's error, over the linear model's
SOLVER_ERROR = 0.01  # root mean square, in deviations of the residual
import os

E = lambda k, v: type(v)(os.environ.get(k, v))


class Examples(NamedTuple):
    features: Tensor
    targets: Tensor

    def pick(self, rows: Tensor | slice) -> "Examples":
        return Examples(self.features[rows], self.targets[rows])


class Lesson:
    """The examples and the training stages of one block."""

    def __init__(
        self,
        forecaster: Forecaster,
        block: Block,
        training: Runs,
        validation: Runs,
        window: int,
        loss: FDMLoss,
        seed: int,
    ) -> None:
        self.architecture = a = forecaster.architecture
        self.block, self.loss, self.seed = block, loss, seed
        self.plain = a.opening.unet  # the paper's model is a flow and nothing else
        opening = block is forecaster.opening
        counts = range(max(a.context, 1)) if opening else [a.context]
        most = MOST_VALUES // (len(counts) * (len(block.centre) + a.horizon * a.size))
        generator = stream(seed, opening)

        def cut(runs: Runs, known: int, most: int) -> tuple[Tensor, Tensor]:
            places = runs.places(known, a.horizon)
            if opening and len(training.states) >= MANY_RUNS:
                # Runs of an ensemble may be transients: learn only where a window really opens.
                fits = places.first - known <= runs.states.shape[1] - window
                places = Places(places.run[fits], places.first[fits]) if fits.any() else places
            if not len(places.run):
                raise DynflowError(
                    f"too few stretches of {known + a.horizon} steps with no gap to fit and "
                    "validate on: give more data, or a smaller context= or horizon="
                )
            return a.gather(runs, places.at_most(most, generator), known)

        self.training = [cut(training, known, most) for known in counts]
        self.validation = [cut(validation, k, VALIDATION_ROWS // len(counts)) for k in counts]
        self.rows = sum(len(inputs) for inputs, _ in self.training)
        self.batch = min(E("FB", 1024), max(32, 2**16 // (a.horizon * a.size)))
        self._fit_linear()

    def stages(self, name: str, regression_share: float, flow_share: float) -> list[Stage]:
        flow = Stage(f"{name} flow", flow_share, self._flow_task)
        if self.plain or not self.block.whitening.any():  # or there is nothing to regress on
            return [flow]
        return [Stage(f"{name} mean", regression_share, self._regression_task), flow]

    def finish(self) -> None:
        """Choose the solver's steps, and let a short record's linear model see all of it."""
        block = self.block
        if block.patched:
            return
        features = self._innovations(self.validation).features
        features = features[torch.randint(len(features), (self.batch // 4,), generator=stream(0))]
        noise = torch.randn(len(features), *block.shape, generator=stream(self.seed))
        drawn = noise
        for steps, finer in zip((0, 2, 4, 8, 16, 32), (2, 4, 8, 16, 32, 64), strict=True):
            coarse, drawn = drawn, block.solve(noise, features, finer)
            block.solver_steps.fill_(steps)
            if (drawn - coarse).square().mean().sqrt() < SOLVER_ERROR:
                break
        if self.rows < SHORT_RECORD and not self.plain:
            for regime, parts in enumerate(zip(self.training, self.validation, strict=True)):
                inputs, values = map(torch.cat, zip(*parts, strict=True))
                features, _, factor = block.linear(inputs, regime)
                learned = block.regression(features)[0] @ factor.T
                block.coefficients[regime] = ridge(inputs, values.flatten(1) - learned).coefficients

    def _fit_linear(self) -> None:
        block = self.block
        rows = LINEAR_VALUES // (len(self.training) * (len(block.centre) + block.factor.shape[1]))
        block.centre, block.whitening = whiten(torch.cat([x[:rows] for x, _ in self.training]))
        features = (torch.cat([x for x, _ in self.training]) - block.centre) @ block.whitening
        low, high = features.aminmax(dim=0)
        block.bounds = torch.stack([low, high]).lerp(torch.stack([high, low]), -0.1)
        for regime, (inputs, values) in enumerate([] if self.plain else self.training):
            fit = ridge(inputs[:rows], values[:rows].flatten(1))
            block.coefficients[regime] = fit.coefficients
            block.factor[regime] = error_factor(fit.errors)

    def _innovations(self, regimes: list[tuple[Tensor, Tensor]]) -> Examples:
        parts = [self.block.innovation(x, regime, y) for regime, (x, y) in enumerate(regimes)]
        return Examples(*map(torch.cat, zip(*parts, strict=True)))

    def _residuals(self, regimes: list[tuple[Tensor, Tensor]]) -> Examples:
        examples = self._innovations(regimes)
        parts = pieces(len(examples.features), examples.features.shape[1])
        residuals = [self.block.residual(*examples.pick(rows))[0] for rows in parts]
        return Examples(examples.features, torch.cat(residuals))

    def _errors(self, regimes: list[tuple[Tensor, Tensor]]) -> Examples:
        """What the network's mean leaves of the innovations."""
        features, innovations = self._innovations(regimes)
        means = [self.block.regression.mean(features[rows]) for rows in pieces(*features.shape)]
        return Examples(features, innovations - torch.cat(means))

    def _patch(self) -> None:
        """Fit patches if the data look noise-free, and use them if they clearly help."""
        features, errors = self._errors(self.validation)
        if hasattr(self.block, "patches") and errors.abs().mean() < NOISE_FREE:
            self.block.patches.fit(*self._errors(self.training), stream(self.seed))
            left = errors - self.block.patches(features)[0]
            self.block.patched.fill_(left.abs().median() < 0.3 * errors.abs().median())

    def _regression_task(self) -> Task:
        training, validation = self._innovations(self.training), self._innovations(self.validation)
        # Rare states get more turns. Choosing by the inputs alone leaves p(next | inputs) as it is.
        turns = (1 + training.features.square().mean(1)).double().cumsum(0)

        def loss(regression: Regression, generator: Generator) -> Tensor:
            chances = torch.rand(E("RB", 512), generator=generator, dtype=torch.float64)
            features, targets = training.pick(torch.searchsorted(turns, chances * turns[-1]))
            mean, log_scale = regression(features)
            # Weighting by the scale stops the fit from giving up on hard states (Seitzer 2022).
            weight = (E("BETA", 1.0) * log_scale.detach()).exp()
            return (weight * _surprisal(targets - mean, log_scale)).mean() / weight.mean()

        def validate(regression: Regression) -> float:
            mean, log_scale = regression(validation.features)
            return float(_surprisal(validation.targets - mean, log_scale).mean())

        return Task(self.block.regression, loss, validate, E("RLR", 5e-3))

    def _flow_task(self) -> Task | None:
        self._patch()
        if self.block.patched:
            return None
        training, validation = self._residuals(self.training), self._residuals(self.validation)
        repeated = validation.pick(torch.arange(8 * self.batch) % len(validation.features))

        def loss(flow: nn.Module, generator: Generator) -> Tensor:
            rows = torch.randint(self.rows, (self.batch,), generator=generator)
            features, residuals = training.pick(rows)
            return self.loss(flow, residuals, features, generator=generator).total

        def validate(flow: nn.Module) -> float:
            return held_out_loss(self.loss, flow, repeated.targets, repeated.features)

        return Task(self.block.flow, loss, validate, 2e-3 if self.plain else E("FLR", 1e-2))


def _surprisal(error: Tensor, log_scale: Tensor) -> Tensor:
    """Minus the Gaussian log likelihood, but only logarithmic in errors past six deviations."""
    squared = (error / log_scale.exp()).square()
    return (
        log_scale
        + torch.where(squared < 36, squared, 36 + 36 * (squared.clamp(min=36) / 36).log()) / 2
    )
