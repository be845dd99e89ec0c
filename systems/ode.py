"""Steps for ODEs: DOP853, the explicit method of order 8 by Dormand, Prince and Hairer."""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from dynflow.systems.lanes import (
    Lanes,
    Rows,
    bitmask,
    call,
    everywhere,
    inverse_root_16,
    larger,
    smaller,
    where,
)
from dynflow.systems.stepping import CURVE_TERMS, STIFF, Block, Problem, inlined


class Work(NamedTuple):
    """Scratch space. `Block.memory` holds each component's recent size, and two rows more."""

    stages: Rows  # stage s of component v is row s * size + v
    point: Rows
    matrix: Rows

    @classmethod
    def empty(cls, size: int, implicit: bool) -> "Work":
        return cls(Rows(16 * size), Rows(size), Rows(size * size if implicit else 0))


@inlined
def slope(problem: Problem, block: Block, t: Lanes, y: Rows, result: Rows) -> None:
    block.stage_time[0] = t
    call(problem.drift, block.stage_time, y, block.parameters, result)


@inlined
def negligible(problem: Problem, block: Block, t: Lanes, h: Lanes) -> Lanes:
    """An error that any component may have, however small it is itself."""
    largest = everywhere(1e-250)
    for v in range(problem.size):
        largest = larger(largest, abs(block.y[v]))
    # No step across a jump in the drift has a small relative error in a component that was zero.
    at_jump = h < 1e-10 * t + 1e-20 * problem.dt
    return where(at_jump, problem.tolerance * larger(largest, 1.0), 1e-16 * largest)


@inlined
def error_weight(problem: Problem, block: Block, v: int, floor: Lanes) -> Lanes:
    """One over the error allowed, relative to the component's recent size so that units cancel."""
    now = larger(abs(block.y[v]), abs(block.new[v]))
    # The past smooths the way through zero. Its limit keeps a long decay accurate to its end.
    recent = smaller(larger(0.99 * block.memory[v], abs(block.y[v])), 16 * now)
    block.memory[v] = recent
    return 1 / (problem.tolerance * larger(recent, now) + floor)


@inlined
def combine(weights: np.ndarray, first: int, last: int, stages: Rows, size: int) -> Lanes:
    """The weighted sum of stage 0 and of those in range(first, last)."""
    total = weights[0] * stages[0]
    for s in range(first, last):
        total += weights[np.uint64(s)] * stages[s * size]
    return total


def tableau() -> Any:
    """Weights and times of 16 stages; weights of order 3, of the error and of the interpolant.

    Stage 12 is at the end of the step, and those after it serve the interpolant alone.
    """
    from scipy.integrate import DOP853

    weights = np.zeros((16, 16))
    weights[:12, :12], weights[12, :12], weights[13:] = DOP853.A, DOP853.B, DOP853.A_EXTRA
    times = np.concatenate([DOP853.C, [1], DOP853.C_EXTRA])
    return weights, times, DOP853.B - DOP853.E3[:12], DOP853.E5, DOP853.D


@overload(tableau, inline="always")
def constant_tableau():  # type: ignore[no-untyped-def]
    a, c, b3, e5, d = tableau()  # SciPy is slow to import, and needed only while compiling.
    return lambda: (a, c, b3, e5, d)


@inlined
def dormand_prince(problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes) -> Any:
    """Twelve stages, order 8, with embedded estimates of orders 5 and 3."""
    a, c, b3, e5, _ = tableau()
    size, y, k = problem.size, block.y, work.stages
    slope(problem, block, t, y, k)
    watch_stiffness(problem, block, work)
    for s in range(1, 12):
        first = 1 if s < 3 else 2 if s < 5 else 3  # the weights in between are zero
        for v in range(size):
            work.point[v] = y[v] + h * combine(a[s], first, s, k + v, size)
        slope(problem, block, t + c[s] * h, work.point, k + s * size)

    # One sum at a time: three would not fit in the registers. Stages 1 and 2 are free by now.
    mean_slope, fifth_error = k + size, k + 2 * size
    for v in range(size):
        mean_slope[v] = combine(a[12], 5, 12, k + v, size)
        block.new[v] = y[v] + h * mean_slope[v]
    for v in range(size):
        fifth_error[v] = combine(e5, 5, 12, k + v, size)
    floor = negligible(problem, block, t, h)
    fifth = third = everywhere(1e-100)
    for v in range(size):
        weight = h * error_weight(problem, block, v, floor)
        error = weight * fifth_error[v] + 0 * block.new[v]  # NaN if infinite
        fifth += error * error
        rough = b3[0] * k[v] + b3[8] * k[8 * size + v] + b3[11] * k[11 * size + v]
        error = weight * (mean_slope[v] - rough)
        third += error * error
    squared = fifth * fifth / (fifth + 0.01 * third)
    accepted = squared <= 1
    block.memory[size] = where(accepted, h, 0.0)
    return accepted, where(squared < 1e10, smaller(0.72 * inverse_root_16(squared), 5.0), 0.2)


@inlined
def watch_stiffness(problem: Problem, block: Block, work: Work) -> None:
    """Give up a trajectory once stability has held many steps so short that Rodas is cheaper.

    The last stage of the previous step and the first of this one are slopes at one time and at
    two nearby states, so their quotient estimates the Jacobian's largest eigenvalue.
    """
    size, h = problem.size, block.memory[problem.size]
    short = (h > 0) & (h * (8 + size + size * size / 1000) < problem.dt)
    if not bitmask(short):
        return
    rise = run = everywhere(0.0)
    for v in range(size):
        rise = larger(rise, abs(work.stages[v] - work.stages[11 * size + v]))
        run = larger(run, abs(block.y[v] - work.point[v]))
    count = block.memory[size + 1]
    count = where(short, where(h * rise > 4 * run, count + 1, larger(count - 0.25, 0.0)), count)
    block.memory[size + 1] = count
    block.outcome[0] = where(count > 100, STIFF, block.outcome[0])


@inlined
def interpolant(problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes) -> Lanes:
    """Fit `block.curve`, of order 7, to the step just tried. Return whether it is finite."""
    a, c, _, _, d = tableau()
    size, y, k, curve = problem.size, block.y, work.stages, block.curve
    slope(problem, block, t + h, block.new, k + 12 * size)
    for s in range(13, 16):
        for v in range(size):
            curve[v] = y[v] + h * combine(a[s], 5, s, k + v, size)
        slope(problem, block, t + c[s] * h, curve, k + s * size)
    total = everywhere(0.0)
    for v in range(size):
        terms, change = curve + CURVE_TERMS * v, block.new[v] - y[v]
        terms[0], terms[1], terms[2] = y[v], change, h * k[v] - change
        terms[3] = 2 * change - h * (k[v] + k[12 * size + v])
        for j in range(4):
            terms[4 + j] = h * combine(d[j], 5, 16, k + v, size)
        total += 0 * terms[7]
    return total == 0
