"""Steps for ODEs: an explicit method of order 8, and an implicit one for stiff trajectories.

Both are from Hairer, Norsett and Wanner, Solving Ordinary Differential Equations I and II.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from dynflow.systems.lanes import (
    Lanes,
    Rows,
    bitmask,
    call,
    everywhere,
    inverse_root_8,
    inverse_root_16,
    larger,
    smaller,
    where,
)
from dynflow.systems.stepping import STIFF, Block, Problem, compiled, inlined


class Work(NamedTuple):
    """Scratch space. `Block.memory` holds each component's recent size, and two rows more."""

    stages: Rows  # stage s of component v is row s * size + v
    point: Rows
    matrix: Rows

    @classmethod
    def empty(cls, size: int, implicit: bool) -> "Work":
        return cls(Rows(12 * size), Rows(size), Rows(size * size if implicit else 0))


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
    at_jump = h < 1e-10 * (t + problem.dt)
    return where(at_jump, problem.tolerance * larger(largest, 1.0), 1e-16 * largest)


@inlined
def error_weight(problem: Problem, block: Block, v: int, floor: Lanes) -> Lanes:
    """One over the error allowed, relative to the component's recent size so that units cancel."""
    recent = larger(0.8 * block.memory[v], abs(block.y[v]))
    block.memory[v] = recent
    return 1 / (problem.tolerance * larger(recent, abs(block.new[v])) + floor)


@inlined
def combine(weights: np.ndarray, first: int, last: int, stages: Rows, size: int) -> Lanes:
    """The weighted sum of stage 0 and of those in range(first, last)."""
    total = weights[0] * stages[0]
    for s in range(first, last):
        total += weights[np.uint64(s)] * stages[s * size]
    return total


def tableau() -> Any:
    from scipy.integrate import DOP853

    return tuple(np.array(getattr(DOP853, name)) for name in ("A", "B", "C", "E3", "E5"))


@overload(tableau, inline="always")
def constant_tableau():  # type: ignore[no-untyped-def]
    a, b, c, e3, e5 = tableau()  # SciPy is slow to import, and needed only while compiling.
    return lambda: (a, b, c, e3, e5)


@inlined
def dormand_prince(problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes) -> Any:
    """DOP853: twelve stages, order 8, with embedded estimates of orders 5 and 3."""
    a, b, c, e3, e5 = tableau()
    size, y, k = problem.size, block.y, work.stages
    slope(problem, block, t, y, k)
    watch_stiffness(problem, block, work)
    for s in range(1, 12):
        first = 1 if s < 3 else 2 if s < 5 else 3  # the weights in between are zero
        for v in range(size):
            work.point[v] = y[v] + h * combine(a[s], first, s, k + v, size)
        slope(problem, block, t + c[s] * h, work.point, k + s * size)

    floor = negligible(problem, block, t, h)
    fifth = third = everywhere(1e-100)
    for v in range(size):
        block.new[v] = y[v] + h * combine(b, 5, 12, k + v, size)
        weight = h * error_weight(problem, block, v, floor) + 0 * block.new[v]  # NaN if infinite
        error = weight * combine(e5, 5, 12, k + v, size)
        fifth += error * error
        error = weight * combine(e3, 5, 12, k + v, size)
        third += error * error
    squared = fifth * fifth / (fifth + 0.01 * third)
    accepted = squared <= 1
    block.memory[size] = where(accepted, h, 0.0)
    return accepted, where(squared < 1e10, smaller(0.85 * inverse_root_16(squared), 5.0), 0.2)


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


# fmt: off
GAMMA = 0.25
STAGE_TIMES = np.array([0, 0.386, 0.21, 0.63, 1, 1])
TIME_WEIGHTS = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
STATE_WEIGHTS = np.array([
    [0, 0, 0, 0, 0],
    [1.544, 0, 0, 0, 0],
    [0.9466785280815826, 0.2557011698983284, 0, 0, 0],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817, 0, 0],
    [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 0],
    [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1],
])
SLOPE_WEIGHTS = np.array([
    [0, 0, 0, 0, 0],
    [-5.6688, 0, 0, 0, 0],
    [-2.430093356833875, -0.2063599157091915, 0, 0, 0],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616, 0, 0],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616, 0],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136,
     -6.058818238834054],
])
# fmt: on


@inlined
def rodas(problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes) -> Any:
    """RODAS: a Rosenbrock method of order 4, L-stable, with derivatives by finite differences."""
    size, y, k = problem.size, block.y, work.stages
    start, moved, ageing = k + 6 * size, k + 7 * size, k + 8 * size
    slope(problem, block, t, y, start)
    later = t + larger(1e-6 * h, 1e-15 * t)
    slope(problem, block, later, y, ageing)
    for v in range(size):
        ageing[v] = h * (ageing[v] - start[v]) / (later - t)
        work.point[v] = y[v]
    for column in range(size):
        reach = larger(abs(y[column]), block.memory[column])
        work.point[column] = y[column] + 1e-8 * where(reach > 1e-250, reach, 1e-8)
        slope(problem, block, t, work.point, moved)
        inverse = 1 / (work.point[column] - y[column])
        for v in range(size):
            work.matrix[v * size + column] = (start[v] - moved[v]) * inverse
        work.matrix[column * size + column] += 1 / (GAMMA * h)
        work.point[column] = y[column]
    factorise(work.matrix, size)

    for s in range(6):
        stage = k + s * size
        if s == 0:
            for v in range(size):
                stage[v] = start[v] + TIME_WEIGHTS[0] * ageing[v]
        else:
            for v in range(size):
                work.point[v] = y[v] + combine(STATE_WEIGHTS[s], 1, s, k + v, size)
            slope(problem, block, t + STAGE_TIMES[s] * h, work.point, stage)
            for v in range(size):
                earlier = combine(SLOPE_WEIGHTS[s], 1, s, k + v, size)
                stage[v] += earlier / h + TIME_WEIGHTS[s] * ageing[v]
        solve(work.matrix, size, stage)

    floor, squared = negligible(problem, block, t, h), everywhere(0.0)
    for v in range(size):
        block.new[v] = work.point[v] + k[5 * size + v]
        error = k[5 * size + v] * error_weight(problem, block, v, floor)
        squared += error * error + 0 * block.new[v]
    return squared <= 1, where(squared < 1e5, smaller(0.85 * inverse_root_8(squared), 5.0), 0.2)


@compiled
def factorise(matrix: Rows, size: int) -> None:
    """LU in place. A bad pivot gets the step rejected, and a shorter step has a larger diagonal."""
    for pivot in range(size):
        above = matrix + pivot * size
        above[pivot] = 1 / above[pivot]
        for v in range(pivot + 1, size):
            row = matrix + v * size
            if bitmask(abs(row[pivot]) > 0):  # most large Jacobians are banded
                row[pivot] *= above[pivot]
                for column in range(pivot + 1, size):
                    row[column] -= row[pivot] * above[column]


@compiled
def solve(factors: Rows, size: int, x: Rows) -> None:
    for v in range(size):
        for column in range(v):
            x[v] -= factors[v * size + column] * x[column]
    for v in range(size - 1, -1, -1):
        for column in range(v + 1, size):
            x[v] -= factors[v * size + column] * x[column]
        x[v] *= factors[v * size + v]
