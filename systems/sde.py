"""Steps for SDEs: Platen's explicit scheme of weak order 2, with the step chosen before the noise.

The scheme is (15.1.3) of Kloeden and Platen, Numerical Solution of Stochastic Differential
Equations. Rejecting a step for what its noise did would bias the noise. So a run of SUBSTEPS equal
steps is judged by probes that do not see it, which hold each step to `pace` = 2 sqrt(tolerance) of
the fastest time scale. The variance of an Ornstein-Uhlenbeck process is then off by the tolerance.
"""

from typing import Any, NamedTuple

import numpy as np

from dynflow.systems.gaussian import draw
from dynflow.systems.lanes import (
    Lanes,
    Rows,
    call,
    copysign,
    everywhere,
    larger,
    smaller,
    sqrt,
    where,
)
from dynflow.systems.stepping import Block, Problem, compiled, inlined

SUBSTEPS = 7  # With the probes' draw that makes an even number of normals.
REACH = 3  # Standard deviations of a run's noise at which the drift is probed.


class Noise(NamedTuple):
    """The diffusion matrix as a list of entries: source columns[e] drives component rows[e]."""

    diffusion: int  # address of the kernel
    gaussian: int  # address of the kernel for `box_muller`
    entries: np.ndarray  # where each is in the kernel's result
    rows: np.ndarray
    columns: np.ndarray
    sources: int
    results: int  # numbers that the kernel writes
    # How many pairs of probes find the diffusion's derivatives: 0 if it is constant, 1 if no
    # source changes the strength of another, or else one for each source.
    groups: int
    correction: float | None  # 1/2 for Stratonovich noise: see `correct`


class Work(NamedTuple):
    """Scratch space. `Block.memory` holds recent sizes, the fastest direction, and two rates."""

    noise: Noise
    f: Rows
    f_up: Rows
    f_down: Rows
    scale: Rows  # against which a component's errors are measured
    kick: Rows  # a typical displacement by the noise
    bends: Rows  # the sum of the corrections to Euler's steps
    point: Rows
    nudged: Rows
    g: Rows
    g_up: Rows
    g_down: Rows
    g_nudged: Rows
    normals: Rows
    areas: Rows

    @classmethod
    def empty(cls, size: int, noise: Noise) -> "Work":
        draws = (SUBSTEPS + 1) * noise.sources, noise.sources + 1
        return cls(noise, *map(Rows, (*[size] * 8, *[noise.results] * 4, *draws)))


@inlined
def move_along(noise: Noise, group: int, reach: Lanes, g: Rows, point: Rows) -> None:
    """Move a point along one group's columns of the diffusion."""
    for e in range(len(noise.rows)):
        if noise.groups == 1 or noise.columns[e] == group:
            point[noise.rows[e]] += reach * g[noise.entries[e]]


@compiled
def correct(problem: Problem, block: Block, work: Work, y: Rows, drift: Rows, by: Any) -> None:
    """Add `by` times sum_j (g_j . grad) g_j to the drift, by central differences."""
    if by is None:  # Numba then compiles nothing more.
        return
    noise, t = work.noise, block.stage_time
    call(noise.diffusion, t, y, block.parameters, work.g_nudged)
    for k in range(2 * noise.groups):
        reach = (1e-3 if k % 2 else -1e-3) * sqrt(block.step[0])
        for v in range(problem.size):
            work.nudged[v] = y[v]
        move_along(noise, k // 2, reach, work.g_nudged, work.nudged)
        call(noise.diffusion, t, work.nudged, block.parameters, work.g_up)
        move_along(noise, k // 2, 0.5 * by / reach, work.g_up, drift)


@inlined
def ito_drift(problem: Problem, block: Block, work: Work, y: Rows, result: Rows) -> None:
    call(problem.drift, block.stage_time, y, block.parameters, result)
    correct(problem, block, work, y, result, work.noise.correction)


@inlined
def drift_error(problem: Problem, block: Block, work: Work, span: Lanes, pace: float) -> Lanes:
    """How the drift changes on either side of where the run may go, against what pace allows."""
    size, y = problem.size, block.y
    for v in range(size):
        work.point[v] = y[v] + span * work.f[v] + REACH * work.kick[v]
    ito_drift(problem, block, work, work.point, work.f_up)
    for v in range(size):
        work.point[v] -= 2 * REACH * work.kick[v]
    ito_drift(problem, block, work, work.point, work.f_down)
    least = worst = push = pushed = everywhere(1e-250)
    for v in range(size):
        block.memory[v] = larger(0.8 * block.memory[v], abs(y[v]))
        # The last term gives a scale to a component that starts from rest at zero.
        slopes = abs(work.f_up[v]) + abs(work.f_down[v])
        work.scale[v] += block.memory[v] + 1e-3 * problem.dt * slopes
        least = larger(least, 1e-14 * work.scale[v])
    per_step = 1 / (SUBSTEPS * pace)
    for v in range(size):
        work.scale[v] += least
        up, down, weight = work.f_up[v], work.f_down[v], 1 / work.scale[v]
        change = abs(up + down - 2 * work.f[v]) * per_step
        change += abs(up - down) * (np.sqrt(per_step) / REACH)
        worst = larger(worst, change * weight) + 0 * change  # NaN if a probe is
        kick = work.kick[v] * weight
        push, pushed = push + kick * kick, pushed + kick * (up - down) * weight
    # The mean rate along the kick shows a steep wall before the state is in it.
    steepness = (0.25 / REACH) * per_step * span * pushed / push
    return larger(0.25 * per_step * span * worst, where(push > 1e-200, steepness * steepness, 0.0))


@inlined
def fastest_rate_squared(problem: Problem, block: Block, work: Work, span: Lanes) -> Lanes:
    """The Jacobian's largest eigenvalue, squared, by one power iteration in each run.

    It holds the step where a state's size says nothing of its fluctuations, as for a temperature
    in kelvin. The product of two gains is right for an oscillation too.
    """
    size, direction = problem.size, block.memory + problem.size
    length = gain = everywhere(1e-100)
    for v in range(size):
        direction[v] += 1e-3 * (work.kick[v] + span * work.f[v])
        length = larger(length, abs(direction[v]) / work.scale[v])
    nudge = 1e-6 / length
    for v in range(size):
        work.point[v] = block.y[v] + nudge * direction[v]
    ito_drift(problem, block, work, work.point, work.f_up)
    for v in range(size):
        direction[v] = work.f_up[v] - work.f[v]
        gain = larger(gain, abs(direction[v]) / work.scale[v])
    for v in range(size):
        direction[v] = where(abs(direction[v]) < np.inf, direction[v] / gain, 0.0)
    squared = 1e12 * gain * direction[size]
    direction[size] = gain
    return squared


@inlined
def add_diffusion_terms(
    problem: Problem, block: Block, work: Work, h: Lanes, root: Lanes, normals: Rows, judge: bool
) -> Lanes:
    """Add to `work.f_down` what changes in the diffusion do in a step from `block.new`.

    If asked to judge, return their size against what the tolerance allows.
    """
    noise, worst, pace = work.noise, everywhere(0.0), 2 * np.sqrt(problem.tolerance)
    share = h * (1 / noise.groups)
    block.stage_time[0] += share
    if noise.groups > 1:
        draw(noise.gaussian, block.streams, work.areas, noise.sources)
    for group in range(noise.groups):
        for v in range(problem.size):
            work.point[v] = block.new[v] + share * work.f[v]
        move_along(noise, group, root, work.g, work.point)
        for v in range(problem.size):
            work.nudged[v] = 2 * (block.new[v] + share * work.f[v]) - work.point[v]
        call(noise.diffusion, block.stage_time, work.point, block.parameters, work.g_up)
        call(noise.diffusion, block.stage_time, work.nudged, block.parameters, work.g_down)
        for e in range(len(noise.rows)):
            v, j, entry = noise.rows[e], noise.columns[e], noise.entries[e]
            # Twice the iterated integral of two sources, over h. A sign stands in for their area.
            if noise.groups == 1 or j == group:
                twice = normals[j] * normals[j] - 1
            else:
                area = copysign(1.0, (j - group) * work.areas[j] * work.areas[group])
                twice = normals[j] * normals[group] + area
            up, down = work.g_up[entry], work.g_down[entry]
            even, odd = root * (up + down - 2 * work.g[entry]), root * (up - down)
            work.f_down[v] += 0.25 * (even * normals[j] + odd * twice)
            if judge:
                change = abs(even) * (noise.groups / np.sqrt(pace))
                change += abs(odd) * np.sqrt(noise.groups)
                scale = work.scale[v] + 0.01 * np.sqrt(problem.dt) * (abs(up) + abs(down))
                worst = larger(worst, change * (0.5 / pace) / scale)
    return worst


@inlined
def platen(problem: Problem, block: Block, work: Work, t: Lanes, span: Lanes) -> Any:
    """A run of SUBSTEPS steps that together cover the span."""
    noise, size, y = work.noise, problem.size, block.new
    pace, h = 2 * np.sqrt(problem.tolerance), span * (1 / SUBSTEPS)
    root = sqrt(h)
    draw(noise.gaussian, block.streams, work.normals, (SUBSTEPS + 1) * noise.sources)
    block.stage_time[0] = t
    ito_drift(problem, block, work, block.y, work.f)
    call(noise.diffusion, block.stage_time, block.y, block.parameters, work.g)
    for v in range(size):
        y[v], work.kick[v], work.bends[v], work.scale[v] = block.y[v], 0.0, 0.0, 0.0
    for e in range(len(noise.rows)):
        kick = np.sqrt(SUBSTEPS) * root * work.g[noise.entries[e]]
        work.kick[noise.rows[e]] += kick * copysign(1.0, work.normals[noise.columns[e]])
        work.scale[noise.rows[e]] += abs(kick)
    block.stage_time[0] = t + span
    error = drift_error(problem, block, work, span, pace)
    block.stage_time[0] = t
    error = larger(error, fastest_rate_squared(problem, block, work, span) * h * h * pace**-2)

    for step in range(1, SUBSTEPS + 1):
        normals, change = work.normals + step * noise.sources, work.f_down
        for v in range(size):
            change[v] = 0.0
        if noise.groups:
            terms = add_diffusion_terms(problem, block, work, h, root, normals, step == 1)
            error = larger(error, terms)
        for v in range(size):
            y[v] += h * work.f[v]
        for e in range(len(noise.rows)):
            y[noise.rows[e]] += root * normals[noise.columns[e]] * work.g[noise.entries[e]]
        block.stage_time[0] = t + step * h
        ito_drift(problem, block, work, y, work.f_up)
        for v in range(size):
            bend = 0.5 * h * (work.f_up[v] - work.f[v])
            y[v] += bend + change[v]
            work.bends[v] += abs(bend)
        ito_drift(problem, block, work, y, work.f)
        if noise.groups:
            call(noise.diffusion, block.stage_time, y, block.parameters, work.g)

    # The noise gets a run rejected only if it has led somewhere that no probe foresaw: out of the
    # functions' domain, which makes the error NaN, or into a wall that is far too steep for h.
    for v in range(size):
        allowed = 2 * SUBSTEPS * pace * np.sqrt(pace) * work.scale[v]
        error = larger(error, work.bends[v] / allowed)
        error += 0 * (y[v] + work.f[v])
    for entry in range(noise.results):
        error += 0 * work.g[entry]
    # Steps that change slowly are more accurate for their cost than steps that follow each whim.
    demand = larger(0.9 * block.memory[2 * size + 1], where(error < 25, sqrt(error), 5.0) / span)
    block.memory[2 * size + 1] = demand
    return error < 4, smaller(1 / (demand * span), 4.0)
