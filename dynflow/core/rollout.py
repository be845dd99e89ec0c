"""Growing trajectories block by block, as a pure function of noise."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# The steps so far, each (batch, ...) -> what the model sees of them.
Context = Callable[[Sequence[Tensor]], Any]
# (noise (batch, horizon, ...), context, index of the block's first step) -> block like the noise.
Transition = Callable[[Tensor, Any, int], Tensor]


def rollout(
    transition: Transition, context: Context, horizon: int, noise: Tensor, given: Tensor
) -> Tensor:
    """Continue `given`, (batch, steps, ...), by one step for each step of `noise`.

    The noise's steps must be a multiple of `horizon`. The result starts with the given steps.
    It is differentiable in the noise, and no row depends on another.
    """
    steps = list(given.unbind(1))
    for first in range(0, noise.shape[1], horizon):
        block = transition(noise[:, first : first + horizon], context(steps), len(steps))
        steps.extend(block.unbind(1))
    return torch.stack(steps, 1)
