"""Steps for stiff ODEs: RODAS, by Hairer and Wanner."""

from typing import Any

import numpy as np

from dynflow.systems.lanes import (
    Lanes,
    Rows,
    bitmask,
    everywhere,
    inverse_root_8,
    larger,
    smaller,
    where,
)
from dynflow.systems.ode import Work, combine, error_weight, negligible, slope
from dynflow.systems.stepping import Block, Problem, compiled, inlined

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
    """A Rosenbrock method of order 4, L-stable, with derivatives by finite differences."""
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
