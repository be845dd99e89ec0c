"""The loop that carries trajectories from their starts to their last output, with any method.

Each lane has its own time and step size, and takes up the next trajectory when its own has ended.
So a hard trajectory holds up no other, and no result depends on its neighbours.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from dynflow.systems.instructions import LANES
from dynflow.systems.lanes import Rows, bitmask, ceil, first_bit, larger, smaller, where

# Nothing here allocates, so reference counts (_nrt) would only cost time.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
inlined = register_jitable(forceinline=True, **OPTIONS)
compiled = register_jitable(**OPTIONS)

SOLVED, BLEW_UP, STALLED, STIFF = range(4)
CURVE_TERMS = 8


class Problem(NamedTuple):
    """What all trajectories share."""

    drift: int  # address of the kernel
    size: int  # numbers in a state
    dt: float
    tolerance: float
    longest_step: float
    most_steps: float  # the allowance for each dt
    patience: float  # steps beyond the allowance at which a trajectory counts as stalled
    stops: np.ndarray  # times that steps must land on
    slots: np.ndarray  # for each stop, its index in the output, or -1
    cancelled: np.ndarray  # one flag, which another thread may set


class Batch(NamedTuple):
    """Some trajectories, and where they go."""

    members: np.ndarray  # the samples to solve
    starts: np.ndarray  # (sample, size)
    parameters: np.ndarray  # (sample, parameters that differ)
    seeds: np.ndarray  # (sample, words of a random stream)
    outcomes: np.ndarray  # (sample,)
    # Component v at step k goes to values[offsets[v] + strides[v] * (sample * length + k)].
    values: np.ndarray
    offsets: np.ndarray
    strides: np.ndarray
    length: int


class Block(NamedTuple):
    """The trajectories now in the lanes."""

    y: Rows
    new: Rows  # the end of the step being tried
    curve: Rows  # the last step's interpolant: CURVE_TERMS rows for each component
    parameters: Rows
    memory: Rows  # the method's own, zeroed for each new trajectory
    remembered: int
    streams: np.ndarray  # states of the random generators: 4 words, each for all lanes
    began: Rows  # the time at which the last step began
    time: Rows
    stop: Rows
    step: Rows  # the size proposed for the next step
    effort: Rows  # steps taken beyond the allowance
    outcome: Rows
    stage_time: Rows
    sample: np.ndarray
    stop_index: np.ndarray

    @classmethod
    def empty(cls, size: int, parameters: int, remembered: int) -> "Block":
        state = map(Rows, (size, size, CURVE_TERMS * size, parameters, remembered))
        streams, indices = np.zeros(4 * LANES, np.uint64), np.zeros((2, LANES), np.int64)
        fields = *state, remembered, streams, *(Rows(1) for _ in range(7)), *indices
        return cls._make(fields)


@inlined
def take_up(problem: Problem, batch: Batch, block: Block, lane: int, sample: int) -> None:
    for v in range(problem.size):
        block.y[v, lane] = batch.starts[sample, v]
    for k in range(batch.parameters.shape[1]):
        block.parameters[k, lane] = batch.parameters[sample, k]
    for k in range(batch.seeds.shape[1]):
        block.streams[k * LANES + lane] = batch.seeds[sample, k]
    for k in range(block.remembered):
        block.memory[k, lane] = 0.0
    block.time[0, lane] = block.effort[0, lane] = block.outcome[0, lane] = 0.0
    block.step[0, lane] = problem.dt / 64
    block.sample[lane], block.stop_index[lane] = sample, 0


@inlined
def on_curve(block: Block, v: int, lane: int, fraction: float) -> float:
    """c0 + f (c1 + (1 - f) (c2 + f (c3 + ...))), at the fraction f of the last step."""
    terms, value = block.curve + CURVE_TERMS * v, 0.0
    for j in range(CURVE_TERMS - 1, 0, -1):
        value = (value + terms[j, lane]) * (fraction if j % 2 else 1 - fraction)
    return value + terms[0, lane]


@inlined
def record(problem: Problem, batch: Batch, block: Block, lane: int) -> bool:
    """Write out a lane that has reached a stop or has failed. Return whether it goes on."""
    sample, outcome = block.sample[lane], block.outcome[0, lane]
    began, now = block.began[0, lane], block.time[0, lane]
    for index in range(block.stop_index[lane], len(problem.stops)):
        stop, slot = problem.stops[np.uint64(index)], problem.slots[np.uint64(index)]
        if stop > now and outcome == SOLVED:
            block.stop_index[lane], block.stop[0, lane] = index, stop
            return True
        if slot >= 0:
            for v in range(problem.size):
                value = block.y[v, lane] if stop == now else np.nan
                if stop < now:
                    value = on_curve(block, v, lane, (stop - began) / (now - began))
                position = batch.offsets[v] + batch.strides[v] * (sample * batch.length + slot)
                batch.values[np.uint64(position)] = value
    batch.outcomes[sample] = outcome if now < problem.stops[-1] else SOLVED
    return False


@cache
def integrator(attempt: Any, interpolant: Any = None) -> Callable[..., None]:
    """Compile the loop around a method.

    `attempt(problem, block, work, t, h)` writes the end of a step to `block.new`, and returns
    whether to accept it and the factor by which h should change. With an `interpolant`, which
    takes the same arguments, a step may pass over outputs that are close together.
    """

    def integrate(problem: Problem, batch: Batch, block: Block, work: Any) -> None:
        waiting, busy, taken = (1 << LANES) - 1, 0, 0
        while not problem.cancelled[0]:
            while waiting:
                lane = first_bit(waiting)
                bit = 1 << lane
                if busy & bit and record(problem, batch, block, lane):
                    waiting ^= bit
                elif taken < len(batch.members):
                    take_up(problem, batch, block, lane, batch.members[taken])
                    busy, taken = busy | bit, taken + 1
                else:
                    block.time[0, lane] = np.nan
                    busy, waiting = busy & ~bit, waiting ^ bit
            if not busy:
                return

            t, proposed, goal = block.time[0], block.step[0], block.stop[0]
            if interpolant is not None:
                goal = where(proposed > 3 * problem.dt, problem.stops[-1], goal)
            steps_left = ceil((goal - t) / proposed)
            h = (goal - t) / steps_left
            end = where(steps_left == 1, goal, smaller(t + h, goal))
            accepted, growth = attempt(problem, block, work, t, h)
            passes_stop = accepted & (end > block.stop[0])
            if interpolant is not None and bitmask(passes_stop):
                usable = where(passes_stop, interpolant(problem, block, work, t, h), 1.0)
                accepted, growth = accepted & usable, where(usable, growth, 0.5)
            for v in range(problem.size):
                # Written twice, or LLVM would use a masked store, which is slow on AMD.
                block.new[v] = block.y[v] = where(accepted, block.new[v], block.y[v])
            advance = where(accepted, h, 0.0)
            block.began[0], block.time[0] = t, where(accepted, end, t)
            # A step that a stop cut short is no reason to make the next one short.
            step = where(growth > 1, larger(growth * h, proposed), growth * h)
            block.step[0] = smaller(step, problem.longest_step)

            effort = larger(block.effort[0] + 1 - advance * (problem.most_steps / problem.dt), 0.0)
            outcome = where(effort > problem.patience, STALLED, block.outcome[0])
            outcome = where(step > 1e-15 * t + 1e-30 * problem.dt, outcome, BLEW_UP)
            block.effort[0], block.outcome[0] = effort, outcome
            waiting = bitmask((block.time[0] >= block.stop[0]) | outcome) & busy

    # The loop holds nothing of any system, so one copy on disk serves them all. Numba would notice
    # a change to this file alone; the name makes it notice a change to any of ours.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    integrate.__qualname__ = f"{attempt.__name__}_{sha256(sources).hexdigest()[:16]}"
    function = numba.njit(integrate, nogil=True, **OPTIONS)
    with suppress(RuntimeError):  # no folder can be written
        function.enable_caching()
    return function
