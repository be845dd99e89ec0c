"""The one training loop: a budget, a moving average of the weights, validation, checkpoints."""

import copy
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from dynflow.core.errors import DynflowError, positive_number, whole_number
from dynflow.core.files import FilePath, writable
from dynflow.core.optimiser import SOAP
from dynflow.core.progress import progress_bar
from dynflow.core.seeding import stream
from dynflow.core.storage import nest, retrieve, store, unnest

log = logging.getLogger("dynflow")

SECONDS_PER_CHECKPOINT = 15.0
WARM_UP_STEPS = 30
DECAY_SHARE = 0.8  # the learning rate falls linearly to zero over this last part of a stage


@dataclass
class Budget:
    """Minutes or optimiser steps. Only steps make a run repeatable."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        if (self.minutes is None) == (self.steps is None):
            raise DynflowError("give a budget as either minutes= or steps=, not both")
        if self.steps is None:
            self.minutes = positive_number("minutes", self.minutes)
        else:
            self.steps = whole_number("steps", self.steps)

    @property
    def total(self) -> float:
        """In steps or seconds."""
        return self.steps or 60 * (self.minutes or 0)


class Task(NamedTuple):
    """What to minimise. Both callables get `module` or an averaged copy of it."""

    module: nn.Module
    loss: Callable[[Any, Generator], Tensor]  # draws its batch from the generator alone
    validate: Callable[[Any], float] | None = None  # a held-out loss, the same on every call
    learning_rate: float = 1e-2


class Stage(NamedTuple):
    """A part of a fit. `prepare` runs after the earlier stages, and again on resuming."""

    name: str
    share: float  # of the budget; what a stage leaves goes to the later ones
    prepare: Callable[[], Task | None]  # None: nothing to learn


@dataclass
class _Counters:
    stage: int = 0
    step: int = 0  # within the stage
    spent: float = 0  # of the budget, in all
    spent_before: float = 0  # by the earlier stages
    next_validation: int = 0
    best_step: int = 0
    best_loss: float = math.inf
    gradient_norm: float = math.inf  # a running mean


def train(
    model: nn.Module,
    stages: Sequence[Stage],
    budget: Budget,
    seed: int = 0,
    checkpoint: FilePath | None = None,
    identity: str = "",
    spent_seconds: float = 0,
) -> None:
    """Train parts of `model` in turn, leaving each at its best averaged weights.

    A stage ends early once it clearly overfits. With a `checkpoint` file, a run that was
    interrupted goes on from there, and with a budget in steps it ends as if unbroken. `identity`
    names the data and settings, so that another run's checkpoint is refused. `spent_seconds`
    is set-up time that counts against a budget in minutes.
    """
    identity = f"{identity} {budget} seed={seed}"
    counters, saved = _Counters(), dict[str, Tensor]()
    if budget.steps is None:
        counters.spent = counters.spent_before = min(spent_seconds, budget.total / 2)
    if checkpoint is not None and writable(checkpoint).exists():
        header, saved = retrieve(checkpoint, "checkpoint")
        if header["identity"] != identity:
            raise DynflowError(
                f"{checkpoint} is from a run with other data or settings: "
                "repeat those to resume it, or delete it to start afresh"
            )
        counters = _Counters(**header["counters"])
        model.load_state_dict(unnest("model", saved))
        log.info("Resuming from %s, %.0f%% done.", checkpoint, 100 * counters.spent / budget.total)

    def save(tensors: dict[str, Tensor]) -> None:
        if checkpoint is not None:
            header = {"identity": identity, "counters": asdict(counters)}
            store(checkpoint, "checkpoint", header, tensors | nest("model", model.state_dict()))

    with progress_bar("fit", round(budget.total), "step" if budget.steps else "s") as bar:
        clock, last_save = monotonic(), monotonic()
        while counters.stage < len(stages):
            stage = stages[counters.stage]
            share = stage.share / sum(later.share for later in stages[counters.stage :])
            allowance = share * (budget.total - counters.spent_before)
            if (task := stage.prepare()) is not None:
                bar.set_description(stage.name, refresh=False)
                run = _Run(task, counters, stream(seed, counters.stage), saved)
                while (done := (counters.spent - counters.spent_before) / allowance) < 1:
                    if not run.advance(done):
                        raise _diverged(stage.name, counters.step, checkpoint)
                    now = monotonic()
                    counters.spent += 1 if budget.steps else now - clock
                    clock = now
                    bar.update(int(counters.spent) - bar.n)
                    if run.overfitting:
                        break
                    if now - last_save >= SECONDS_PER_CHECKPOINT:
                        save(run.tensors())
                        last_save = now
                run.finish()
                log.debug("%s: %s", stage.name, counters)
            spent = min(counters.spent, budget.total - 1e-6)  # every stage gets at least a step
            counters, saved = _Counters(counters.stage + 1, spent=spent, spent_before=spent), {}


class _Run:
    """One stage's optimiser, averaged weights and best weights."""

    def __init__(
        self, task: Task, counters: _Counters, generator: Generator, saved: dict[str, Tensor]
    ) -> None:
        self.task, self.counters, self.generator = task, counters, generator
        self.weights: list[Tensor] = list(task.module.parameters())
        self.optimiser = SOAP(self.weights)
        self.average = copy.deepcopy(task.module).eval()
        self.averaged_weights: list[Tensor] = list(self.average.parameters())
        self.best = copy.deepcopy(task.module)
        if saved:
            generator.set_state(saved["generator"])
            self.average.load_state_dict(unnest("average", saved))
            self.best.load_state_dict(unnest("best", saved))
            for index, state in enumerate(self.optimiser.states):
                state.update(unnest(f"optimiser.{index}", saved))

    def tensors(self) -> dict[str, Tensor]:
        tensors = {"generator": self.generator.get_state()}
        for index, state in enumerate(self.optimiser.states):
            tensors |= nest(f"optimiser.{index}", state)
        tensors |= nest("average", self.average.state_dict())
        return tensors | nest("best", self.best.state_dict())

    def advance(self, done: float) -> bool:
        """Take a step, `done` of the way through the stage. False if it was not finite."""
        c = self.counters
        if c.step >= c.next_validation:
            self._validate()
            c.next_validation = max(c.step + 10, int(1.25 * c.step))

        with torch.enable_grad():
            loss = self.task.loss(self.task.module, self.generator)
            loss.backward()
        limit = 3 * c.gradient_norm  # only outliers are clipped, whatever the loss's scale
        norm = float(nn.utils.clip_grad_norm_(self.weights, limit, foreach=True))
        if not math.isfinite(norm + loss.item()):
            return False
        if norm > 0:
            c.gradient_norm = 0.95 * c.gradient_norm + 0.05 * min(norm, limit) if c.step else norm

        c.step += 1
        schedule = min(c.step / WARM_UP_STEPS, 1, (1 - done) / DECAY_SHARE)
        self.optimiser.step(self.task.learning_rate * schedule)
        with torch.no_grad():
            # The average spans about the last twentieth of the steps so far.
            torch._foreach_lerp_(self.averaged_weights, self.weights, 20 / (c.step + 19))
        return True

    @property
    def overfitting(self) -> bool:
        c = self.counters
        return self.task.validate is not None and c.step > 5 * c.best_step + 500

    def finish(self) -> None:
        self._validate()
        self.task.module.load_state_dict(self.best.state_dict())

    @torch.no_grad()
    def _validate(self) -> None:
        c = self.counters
        for average, current in zip(
            self.average.buffers(), self.task.module.buffers(), strict=True
        ):
            average.copy_(current)
        loss = self.task.validate(self.average) if self.task.validate else -c.step
        if loss < c.best_loss:
            c.best_loss, c.best_step = loss, c.step
            self.best.load_state_dict(self.average.state_dict())


def _diverged(stage: str, step: int, checkpoint: FilePath | None) -> DynflowError:
    kept = checkpoint is not None and Path(checkpoint).exists()
    return DynflowError(
        f"the loss of the {stage} is not finite at step {step + 1}: look for extreme values in "
        "the data, or try another seed" + (f"; {checkpoint} holds the last good state" * kept)
    )
