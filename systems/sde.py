"""Steps for SDEs: Platen's explicit scheme of weak order 2, with the step chosen before the noise.

The scheme is (15.1.3) of Kloeden and Platen, Numerical Solution of Stochastic Differential
Equations. Rejecting a step for what its noise did would bias the noise. So the step is judged by
probes that do not see it, which hold h below 2 sqrt(tolerance) of the fastest time scale. For an
Ornstein-Uhlenbeck process that makes the relative error of the variance equal to the tolerance.
"""

from typing import Any, NamedTuple

import numpy as np

from dynflow.systems.instructions import LANES
from dynflow.systems.lanes import (
    Lanes,
    Rows,
    call,
    copysign,
    everywhere,
    inverse_root_2,
    larger,
    smaller,
    sqrt,
    where,
)
from dynflow.systems.stepping import Block, Problem, compiled, inlined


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
    stratonovich: bool


class Work(NamedTuple):
    """Scratch space. `Block.memory` holds recent sizes, the fastest direction and its rate."""

    noise: Noise
    f: Rows
    f_up: Rows
    f_down: Rows
    scale: Rows
    kick: Rows
    point: Rows
    nudged: Rows
    g: Rows
    g_up: Rows
    g_down: Rows
    g_nudged: Rows
    uniforms: Rows
    normals: Rows
    signs: Rows

    @classmethod
    def empty(cls, size: int, noise: Noise) -> "Work":
        counts = [size] * 7 + [noise.results] * 4 + [noise.sources + 1] * 3
        return cls(noise, *map(Rows, counts))


def box_muller(t: Any, uniforms: Any, p: Any) -> Any:
    """Two standard normal numbers from two that are uniform on (0, 1)."""
    radius, angle = np.sqrt(-2 * np.log(uniforms[0])), 2 * np.pi * uniforms[1]
    return radius * np.cos(angle), radius * np.sin(angle)


@compiled
def draw(streams: np.ndarray, uniforms: Rows, signs: Rows) -> None:
    """One uniform number and one independent sign in each lane, from one word of SFC64."""
    for lane in range(LANES):
        a, b, c, counter = streams[0, lane], streams[1, lane], streams[2, lane], streams[3, lane]
        word = a + b + counter
        streams[0, lane] = b ^ (b >> np.uint64(11))
        streams[1, lane] = c + (c << np.uint64(3))
        streams[2, lane] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + word
        streams[3, lane] = counter + np.uint64(1)
        uniforms[0, lane] = np.int64(word)
    signs[0] = copysign(1.0, uniforms[0])
    uniforms[0] = (abs(uniforms[0]) + 0.5) * 2.0**-63


@inlined
def in_group(noise: Noise, entry: int, group: int) -> bool:
    return noise.groups == 1 or noise.columns[entry] == group


@compiled
def ito_drift(problem: Problem, block: Block, work: Work, y: Rows, result: Rows) -> None:
    """The drift at `block.stage_time`, plus (1/2) sum_j (g_j . grad) g_j if Stratonovich."""
    noise, t = work.noise, block.stage_time
    call(problem.drift, t, y, block.parameters, result)
    if not noise.stratonovich:
        return
    call(noise.diffusion, t, y, block.parameters, work.g_nudged)
    for probe in range(2 * noise.groups):
        reach = (1e-2 if probe % 2 else -1e-2) * sqrt(block.step[0])
        for v in range(problem.size):
            work.nudged[v] = y[v]
        for e in range(len(noise.rows)):
            if in_group(noise, e, probe // 2):
                work.nudged[noise.rows[e]] += reach * work.g_nudged[noise.entries[e]]
        call(noise.diffusion, t, work.nudged, block.parameters, work.g_up)
        for e in range(len(noise.rows)):
            if in_group(noise, e, probe // 2):
                result[noise.rows[e]] += work.g_up[noise.entries[e]] / (4 * reach)


@inlined
def drift_error(problem: Problem, block: Block, work: Work, h: Lanes, pace: float) -> Lanes:
    """How the drift changes over a typical step, either way, against what `pace` allows."""
    size, y = problem.size, block.y
    for v in range(size):
        work.point[v] = y[v] + h * work.f[v] + work.kick[v]
    ito_drift(problem, block, work, work.point, work.f_up)
    for v in range(size):
        work.point[v] -= 2 * work.kick[v]
    ito_drift(problem, block, work, work.point, work.f_down)
    worst = everywhere(0.0)
    for v in range(size):
        up, down = work.f_up[v], work.f_down[v]
        block.memory[v] = larger(0.95 * block.memory[v], abs(y[v]))
        work.scale[v] += block.memory[v] + 0.05 * problem.dt * (abs(up) + abs(down))
        change = abs(up + down - 2 * work.f[v]) * (0.25 / pace**2)
        change += abs(up - down) * (0.25 / (pace * np.sqrt(pace)))
        worst = larger(worst, h * change / work.scale[v])
        block.new[v] = 0 * change  # A probe that finds no number spoils the step.
    return worst


@inlined
def fastest_rate_squared(problem: Problem, block: Block, work: Work) -> Lanes:
    """The Jacobian's largest eigenvalue, squared, by one power iteration in each step.

    It holds the step where a state's size says nothing of its fluctuations, as for a temperature
    in kelvin. The product of two gains is right for an oscillation too.
    """
    size, direction = problem.size, block.memory + problem.size
    length = gain = everywhere(1e-100)
    for v in range(size):
        direction[v] += 1e-3 * (work.kick[v] + block.step[0] * work.f[v])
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
def diffusion_terms(
    problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes, pace: float
) -> Lanes:
    """Add to `block.new` what changes in the diffusion do. Return their size against `pace`."""
    noise, root, worst = work.noise, sqrt(h), everywhere(0.0)
    for group in range(noise.groups):
        share = h / noise.groups
        block.stage_time[0] = t + share
        for side in range(2):
            for v in range(problem.size):
                work.point[v] = block.y[v] + share * work.f[v]
            for e in range(len(noise.rows)):
                if in_group(noise, e, group):
                    work.point[noise.rows[e]] += (1 - 2 * side) * root * work.g[noise.entries[e]]
            result = work.g_down if side else work.g_up
            call(noise.diffusion, block.stage_time, work.point, block.parameters, result)
        for e in range(len(noise.rows)):
            v, j = noise.rows[e], noise.columns[e]
            r = j if noise.groups == 1 else group
            # Twice the iterated integral of sources r and j, over h. Signs stand in for its area.
            twice = work.normals[r] * work.normals[j]
            twice += np.sign(j - r) * work.signs[r] * work.signs[j] - (1.0 if r == j else 0.0)
            up, down = work.g_up[noise.entries[e]], work.g_down[noise.entries[e]]
            even, odd = root * (up + down - 2 * work.g[noise.entries[e]]), root * (up - down)
            block.new[v] += 0.25 * (even * work.normals[j] + odd * twice)
            change = abs(even) * (0.5 * noise.groups / (pace * np.sqrt(pace)))
            change += abs(odd) * (0.5 * np.sqrt(noise.groups) / pace)
            scale = work.scale[v] + 0.05 * np.sqrt(problem.dt) * (abs(up) + abs(down))
            worst = larger(worst, change / scale)
    return worst


@inlined
def platen(problem: Problem, block: Block, work: Work, t: Lanes, h: Lanes) -> Any:
    noise, size, y, root = work.noise, problem.size, block.y, sqrt(h)
    pace = 2 * np.sqrt(problem.tolerance)
    for j in range(0, noise.sources, 2):
        draw(block.streams, work.uniforms, work.signs + j)
        draw(block.streams, work.uniforms + 1, work.signs + j + 1)
        call(noise.gaussian, block.time, work.uniforms, block.parameters, work.normals + j)

    block.stage_time[0] = t
    ito_drift(problem, block, work, y, work.f)
    call(noise.diffusion, block.stage_time, y, block.parameters, work.g)
    for v in range(size):
        work.kick[v], work.scale[v] = 0.0, 1e-250
    for e in range(len(noise.rows)):
        work.kick[noise.rows[e]] += root * work.g[noise.entries[e]] * work.signs[noise.columns[e]]
        work.scale[noise.rows[e]] += root * abs(work.g[noise.entries[e]])
    block.stage_time[0] = t + h
    error = drift_error(problem, block, work, h, pace)
    block.stage_time[0] = t
    error = larger(error, fastest_rate_squared(problem, block, work) * h * h * (1 / pace**2))

    for v in range(size):
        work.point[v] = y[v] + h * work.f[v]
    for e in range(len(noise.rows)):
        work.point[noise.rows[e]] += (
            root * work.g[noise.entries[e]] * work.normals[noise.columns[e]]
        )
    block.stage_time[0] = t + h
    ito_drift(problem, block, work, work.point, work.f_up)
    for v in range(size):
        block.new[v] += work.point[v] + 0.5 * h * (work.f_up[v] - work.f[v])
    error = larger(error, diffusion_terms(problem, block, work, t, h, pace))

    if noise.groups:  # Noise such as sqrt(x) keeps x in its domain, and so must a step.
        block.stage_time[0] = t + h
        call(problem.drift, block.stage_time, block.new, block.parameters, work.f_up)
        call(noise.diffusion, block.stage_time, block.new, block.parameters, work.g_up)
        for e in range(len(noise.rows)):
            error += 0 * (work.f_up[noise.rows[e]] + work.g_up[noise.entries[e]])
    for v in range(size):
        error += 0 * block.new[v]  # NaN if infinite
    return error < 4, where(error < 25, smaller(inverse_root_2(error), 3.0), 0.2)
