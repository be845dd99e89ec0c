"""Throughput of dynflow against heyoka in batch mode, at matched error and equal threads.

    pip install --only-binary :all: heyoka
    python benchmarks/simulators.py

Each solver gets the loosest tolerance on one ladder at which its error is within the target, and
heyoka its fastest batch size. The error is the root mean square after 10 outputs, over the
variables' standard deviations, against heyoka at machine precision. Times leave out compiling the
solvers, but ours include tracing the function and building the Dataset.
"""

import argparse
import copy
import math
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import heyoka
import numpy as np

import dynflow
from dynflow.systems.catalogue import CATALOGUE

LADDER = 10.0 ** -np.arange(2, 13, 0.25)
BATCH_SIZES = 4, 8, 16, 32, 64


def pendulum(t, state, p, math=math):
    angle, speed = state
    return speed, p.drive * math.cos(p.frequency * t) - p.friction * speed - math.sin(angle)


def food_chain(t, state, p):
    """Hastings and Powell (1991)."""
    x, y, z = state
    grazing, hunting = p.a1 * x * y / (1 + p.b1 * x), p.a2 * y * z / (1 + p.b2 * y)
    return x * (1 - x) - grazing, grazing - hunting - p.d1 * y, hunting - p.d2 * z


SYSTEMS = {
    "lorenz": CATALOGUE["lorenz"],
    "fitzhugh_nagumo": CATALOGUE["fitzhugh_nagumo"],
    "pendulum": dynflow.System(
        pendulum,
        ["angle", "speed"],
        {"drive": 1.2, "frequency": 2 / 3, "friction": 0.5},
        dt=0.5,
        length=60,
        burn_in=30,
        initial=0.0,
        spread=1.0,
    ),
    "food_chain": dynflow.System(
        food_chain,
        ["x", "y", "z"],
        {"a1": 5.0, "b1": 3.0, "a2": 0.1, "b2": 2.0, "d1": 0.4, "d2": 0.01},
        dt=2.0,
        length=60,
        burn_in=30,
        initial=(0.7, 0.2, 9.0),
        spread=(0.03, 0.02, 0.5),
    ),
}


def ours(system, tolerance, threads):
    def solve(starts, burn_in, length):
        settings = {"burn_in": burn_in, "length": length, "tolerance": tolerance}
        return dynflow.simulate(system, initial=starts, threads=threads, **settings)

    return solve


def theirs(system, tolerance, threads, batch):
    state = heyoka.make_vars(*system.variables)
    extra = {"math": heyoka} if system.drift is pendulum else {}
    rates = system.drift(heyoka.time, state, SimpleNamespace(**system.parameters), **extra)
    equations, blank = list(zip(state, rates, strict=True)), np.zeros((len(state), batch))
    first = heyoka.taylor_adaptive_batch(equations, blank, tol=tolerance, fast_math=True)
    integrators = [copy.copy(first) for _ in range(threads)]

    def solve(starts, burn_in, length):
        times = system.dt * np.arange(burn_in, burn_in + length)
        grid = np.repeat(times[:, None], batch, axis=1)
        result = np.empty((len(starts) // batch, length, len(state), batch))

        def work(thread):
            integrator = integrators[thread]
            for k in range(thread, len(result), threads):
                integrator.set_time(0.0)
                integrator.state[:] = starts[k * batch : (k + 1) * batch].T
                if burn_in:
                    integrator.propagate_until(times[0])
                result[k] = integrator.propagate_grid(grid)[1]

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(work, range(threads)))
        return result

    return solve


def last_states(result):
    """(sample, variable), from either solver's own layout."""
    if isinstance(result, np.ndarray):
        return result[:, -1].transpose(0, 2, 1).reshape(-1, result.shape[2])
    return result.isel(time=-1).to_dataarray().values.T


def seconds(solve, *arguments, repeats):
    def once():
        began = time.perf_counter()
        solve(*arguments)
        return time.perf_counter() - began

    return min(once() for _ in range(repeats))


def compare(system, target, n, threads):
    starts = last_states(dynflow.simulate(system, n, burn_in=0, length=1))
    settled = last_states(dynflow.simulate(system, 1024, length=1))
    truth = last_states(theirs(system, 1e-16, 1, 4)(settled, 0, 11))

    def loosest(make):
        for tolerance in LADDER:
            misses = (last_states(make(tolerance)(settled, 0, 11)) - truth) / truth.std(axis=0)
            if (error := np.sqrt(np.mean(misses**2))) <= target:
                return tolerance, error
        raise RuntimeError("no tolerance reaches the target")

    our_tolerance, our_error = loosest(lambda tolerance: ours(system, tolerance, threads))
    tolerance, error = loosest(lambda tolerance: theirs(system, tolerance, 1, 4))
    job = system.burn_in, system.length
    peers = {batch: theirs(system, tolerance, threads, batch) for batch in BATCH_SIZES}
    batch = min(peers, key=lambda batch: seconds(peers[batch], starts[:4096], *job, repeats=3))
    our_time = seconds(ours(system, our_tolerance, threads), starts, *job, repeats=5)
    their_time = seconds(peers[batch], starts, *job, repeats=5)
    return (
        f"{our_time:.3f} s ({our_tolerance:.0e}, {our_error:.0e}) | "
        f"{their_time:.3f} s ({tolerance:.0e}, {error:.0e}, {batch}) | {their_time / our_time:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--systems", nargs="+", default=list(SYSTEMS), choices=SYSTEMS)
    parser.add_argument("--errors", nargs="+", type=float, default=[1e-5, 1e-7])
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    print("| System | Error | dynflow (tolerance, error) | heyoka (the same, batch) | Ratio |")
    print("| --- | --- | --- | --- | --- |")
    for name in options.systems:
        for target in options.errors:
            row = compare(SYSTEMS[name], target, 32_000, options.threads)
            print(f"| {name} | {target:.0e} | {row} |", flush=True)
