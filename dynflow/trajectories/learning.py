"""Training a forecaster: each block's linear model, then its mean and scale, then its flow."""

from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from dynflow.core.errors import DynflowError
from dynflow.core.likelihood import log_prob
from dynflow.core.loss import FDMLoss, held_out_loss
from dynflow.core.paths import normal_log_prob
from dynflow.core.preconditioning import gaussian_field
from dynflow.core.rows import pieces, row_sum
from dynflow.core.seeding import stream
from dynflow.core.solvers import ODESolver
from dynflow.core.training import Stage, Task
from dynflow.trajectories.block import Block, Regression
from dynflow.trajectories.forecaster import Forecaster
from dynflow.trajectories.linear import Ridge, error_factor, ridge, stabilised, whiten
from dynflow.trajectories.runs import MANY_RUNS, Places, Runs

MOST_VALUES = 2**25  # in one block's examples; a random choice of them stands in for more
LINEAR_VALUES = 2**22
VALIDATION_ROWS = 8192
REGRESSION_BATCH = 512
SHORT_RECORD = 20_000  # examples
NOISE_FREE = 0.1  # the network's error, over the linear model's
CLEAR_GAIN = 0.95  # a flow's held-out loss, over that of Gaussian noise
# Mean errors in deviations of the residual. An opening is drawn once, so it can afford more.
OPENING_SOLVER_ERROR, STEP_SOLVER_ERROR = 0.003, 0.015

Regimes = list[tuple[Tensor, Tensor]]  # the inputs and values for each count of known steps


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
        a = forecaster.architecture
        self.block, self.loss, self.seed = block, loss, seed
        self.flow_only = a.opening.unet  # as in the paper
        opening = block is forecaster.opening
        self.solver_error = OPENING_SOLVER_ERROR if opening else STEP_SOLVER_ERROR
        counts = range(max(a.context, 1)) if opening else [a.context]
        values_per_place = len(counts) * (len(block.centre) + a.horizon * a.size)
        generator = stream(seed, opening)
        from_the_start = opening and (len(training.states) >= MANY_RUNS or training.is_transient)
        self.lags = a.context if a.horizon == 1 and not opening else 0

        def cut(runs: Runs, known: int, most: int) -> tuple[Tensor, Tensor]:
            places = runs.places(known, a.horizon)
            if from_the_start:
                # Runs of an ensemble may be transients: learn only where a window really opens.
                fits = places.first - known <= max(0, runs.states.shape[1] - window)
                places = Places(places.run[fits], places.first[fits]) if fits.any() else places
            if not len(places.run):
                raise DynflowError(
                    f"too few stretches of {known + a.horizon} steps with no gap to fit and "
                    "validate on: give more data, or a smaller window=, context= or horizon="
                )
            return a.gather(runs, places.at_most(most, generator), known)

        self.training = [
            cut(training, k, max(1024, MOST_VALUES // values_per_place)) for k in counts
        ]
        self.validation = [cut(validation, k, VALIDATION_ROWS // len(counts) + 2) for k in counts]
        self.rows = sum(len(inputs) for inputs, _ in self.training)
        self.short = len(self.training[0][0]) < SHORT_RECORD and not self.flow_only
        self.batch = 64 if self.flow_only else min(1024, max(64, 2**15 // (a.horizon * a.size)))
        self._fit_linear(max(1024, LINEAR_VALUES // values_per_place))

    def stages(self, name: str, regression_share: float, flow_share: float) -> list[Stage]:
        flow = Stage(f"{name} flow", flow_share, self._flow_task)
        if self.flow_only or not self.block.whitening.any():  # or there is nothing to regress on
            return [flow]
        return [Stage(f"{name} mean", regression_share, self._regression_task), flow]

    def finish(self) -> None:
        """Choose the solver's steps, and let a short record's linear model see all of it."""
        block = self.block
        if block.patched:
            return
        if self.flow_only or self._flow_helps():
            block.solver_steps.fill_(self._enough_solver_steps())
        if block.solver_steps == 0:  # so that guidance and the SDE sampler do not use it either
            block.flow.net.silence()  # type: ignore[attr-defined]
        if self.short:
            for regime, parts in enumerate(zip(self.training, self.validation, strict=True)):
                inputs, values = map(torch.cat, zip(*parts, strict=True))
                features, _, factor = block.linear(inputs, regime)
                learned = block.regression.mean(features) @ factor.T
                fit = self._least_squares(inputs, values.flatten(1) - learned)
                block.coefficients[regime] = fit.coefficients
                if not learned.any():  # else the networks' outputs are in the old factor's units
                    block.factor[regime] = error_factor(fit.errors)

    def _fit_linear(self, rows: int) -> None:
        block = self.block
        block.centre, block.whitening = whiten(torch.cat([x[:rows] for x, _ in self.training]))
        features = (torch.cat([x for x, _ in self.training]) - block.centre) @ block.whitening
        low, high = features.aminmax(dim=0)
        margin = (high - low) / 10
        block.bounds = torch.stack([low - margin, high + margin])
        lengths = [block.linear(x, 0).features.norm(dim=1).max() for x, _ in self.training]
        block.reach = torch.stack(lengths).max().clamp(min=1)
        for regime, (inputs, values) in enumerate([] if self.flow_only else self.training):
            fit = self._least_squares(inputs[:rows], values[:rows].flatten(1))
            block.coefficients[regime] = fit.coefficients
            block.factor[regime] = error_factor(fit.errors)

    def _least_squares(self, inputs: Tensor, targets: Tensor) -> Ridge:
        fit = ridge(inputs, targets)
        return stabilised(fit, inputs, self.lags) if self.lags else fit

    def _regression_task(self) -> Task:
        training, validation = self._innovations(self.training), self._innovations(self.validation)
        # Rare states get more turns. Choosing by the inputs alone leaves p(next | inputs) as it is.
        turns = (1 + training.features.square().mean(1)).double().cumsum(0)

        def loss(regression: Regression, generator: Generator) -> Tensor:
            chances = torch.rand(REGRESSION_BATCH, generator=generator, dtype=torch.float64)
            features, targets = training.pick(torch.searchsorted(turns, chances * turns[-1]))
            mean, log_scale = regression(features)
            # Weighting by the scale stops the fit from giving up on hard states (Seitzer 2022).
            weight = log_scale.detach().exp()
            return (weight * _surprisal(targets - mean, log_scale)).mean() / weight.mean()

        def validate(regression: Regression) -> float:
            mean, log_scale = regression(validation.features)
            return float(_surprisal(validation.targets - mean, log_scale).mean())

        return Task(self.block.regression, loss, validate, learning_rate=5e-3)

    def _flow_task(self) -> Task | None:
        if not self._regression_helps():
            self.block.regression.mean.silence()
            self.block.regression.log_scale.silence()
        self._patch()
        if self.block.patched:
            return None
        training, validation = self._residuals(self.training), self._residuals(self.validation)
        count = 16 * self.batch
        repeated = validation.pick(torch.arange(count) * len(validation.features) // count)

        def loss(flow: nn.Module, generator: Generator) -> Tensor:
            rows = torch.randint(self.rows, (self.batch,), generator=generator)
            features, residuals = training.pick(rows)
            return self.loss(flow, residuals, features, generator=generator).total

        def validate(flow: nn.Module) -> float:
            return held_out_loss(self.loss, flow, repeated.targets, repeated.features)

        return Task(self.block.flow, loss, validate, 2e-3 if self.flow_only else 1e-2)

    def _patch(self) -> None:
        """Fit patches if the data look noise-free, and use them if they clearly help."""
        if not hasattr(self.block, "patches"):
            return
        features, errors = self._errors(self.validation)
        exact = self.block.factor[0].diagonal() < 1e-4  # the linear model has left only rounding
        if (exact | (errors.abs().mean(0) < NOISE_FREE)).all() and not exact.all():
            self.block.patches.fit(*self._errors(self.training), stream(self.seed))
            left = errors - self.block.patches(features)[0]
            helps = left.abs().median(0).values < 0.3 * errors.abs().median(0).values
            self.block.patched.fill_((exact | helps).all())

    def _regression_helps(self) -> bool:
        features, innovations = self._innovations(self.validation)
        mean, log_scale = self.block.regression(features)
        linear = _surprisal(innovations, torch.zeros_like(innovations))
        return self._significant(row_sum(linear - _surprisal(innovations - mean, log_scale)))

    def _flow_helps(self) -> bool:
        block, solver = self.block, ODESolver("rk4", steps=6)
        features, residuals = self._residuals(self.validation)
        flow_loss, gaussian_loss = (
            held_out_loss(self.loss, field, residuals, features)
            for field in (block.flow, gaussian_field(block.path))
        )
        if flow_loss < CLEAR_GAIN * gaussian_loss:
            return True
        rows = slice(None, None, 1 + len(features) // (4 * self.batch))
        features, residuals = features[rows], residuals[rows]
        flow = log_prob(block.flow, block.path, residuals, features, solver, 2, stream(0)).value
        return self._significant(flow - row_sum(normal_log_prob(residuals)))

    def _significant(self, gains: Tensor) -> bool:
        """Whether a gain on the validation data is more than picking the best checkpoint gives."""
        independent = len(gains) / len(self.validation)  # the regimes reuse the same steps
        return bool(gains.mean() > 1.5 * gains.std() / independent**0.5)

    def _enough_solver_steps(self) -> int:
        generator, features = stream(self.seed), self._innovations(self.validation).features
        features = features[torch.randint(len(features), (self.batch // 4,), generator=generator)]
        drawn = noise = torch.randn(len(features), *self.block.shape, generator=generator)
        for steps, finer in (0, 2), (2, 4), (4, 8), (8, 16), (16, 32):
            coarse, drawn = drawn, self.block.solve(noise, features, finer)
            if (drawn - coarse).abs().mean() < self.solver_error:
                return steps
        return finer

    def _innovations(self, regimes: Regimes) -> Examples:
        parts = [self.block.innovation(x, regime, y) for regime, (x, y) in enumerate(regimes)]
        return Examples(*map(torch.cat, zip(*parts, strict=True)))

    def _errors(self, regimes: Regimes) -> Examples:
        """What the network's mean leaves of the innovations."""
        features, innovations = self._innovations(regimes)
        means = [self.block.regression.mean(features[rows]) for rows in pieces(*features.shape)]
        return Examples(features, innovations - torch.cat(means))

    def _residuals(self, regimes: Regimes) -> Examples:
        examples = self._innovations(regimes)
        parts = pieces(*examples.features.shape)
        residuals = [self.block.residual(*examples.pick(rows))[0] for rows in parts]
        return Examples(examples.features, torch.cat(residuals))


def _surprisal(error: Tensor, log_scale: Tensor) -> Tensor:
    """Minus the Gaussian log likelihood, but only logarithmic in errors past six deviations."""
    squared = (error / log_scale.exp()).square()
    return log_scale + (squared.clamp(max=36) + 36 * (squared / 36).clamp(min=1).log()) / 2
