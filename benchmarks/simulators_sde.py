"""Throughput of dynflow against torchsde, at equal weak error and equal threads.

    python benchmarks/simulators_sde.py

The weak error is the relative error of the stationary E[x**2], which has a closed form; sampling
adds about 0.001. Each method goes down a ladder of steps or tolerances until it is within the
target. torchsde works in float32 and is told its step in advance; its fastest method is compared.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch
import torchsde

import dynflow

N, BURN_IN, LENGTH = 32_000, 8, 60  # with dt = 1
TOLERANCES = 0.1 / 2 ** np.arange(12)
STEPS = 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64  # in each dt
GRID = np.linspace(-4, 4, 4001)
# name: drift, diffusion, torchsde's noise type, E[x**2]
SYSTEMS = {
    "double_well": (
        lambda t, x, p: x - x * x * x,
        lambda t, x, p: 1.0,
        "additive",
        np.average(GRID**2, weights=np.exp(GRID**2 - GRID**4 / 2)),
    ),
    "pearson": (
        lambda t, x, p: -x,
        lambda t, x, p: 0.5 * (1 + x * x) ** 0.5,
        "diagonal",
        1 / 7,
    ),
}


def ours(name, threads, tolerance, n):
    drift, diffusion, _, _ = SYSTEMS[name]
    system = dynflow.System(drift, ["x"], diffusion=diffusion, dt=1, initial=0)
    settings = {"burn_in": BURN_IN, "length": LENGTH, "threads": threads}
    return dynflow.simulate(system, n, tolerance=tolerance, **settings).x.values


def theirs(name, method, steps, n, tuned=True):
    drift, diffusion, noise_type, _ = SYSTEMS[name]
    sde, ones = torch.nn.Module(), torch.ones(n, 1, 1)
    # With additive noise the Stratonovich methods solve the same equation.
    sde.sde_type = "stratonovich" if method in ("heun", "midpoint") else "ito"
    sde.noise_type = noise_type
    sde.f = lambda t, x: drift(t, x, None)
    sde.g = lambda t, x: ones if noise_type == "additive" else diffusion(t, x, None)
    times = torch.arange(BURN_IN + LENGTH, dtype=torch.float64)
    area = "space-time" if method == "srk" else "none"
    noise = torchsde.BrownianInterval(
        0.0, times[-1], (n, 1), torch.float32, entropy=0, dt=1 / steps, levy_area_approximation=area
    )
    with torch.inference_mode():
        path = torchsde.sdeint(
            sde, torch.zeros(n, 1), times, noise if tuned else None, method, dt=1 / steps
        )
    return path[BURN_IN:].numpy()


def timed(run, *arguments):
    began = time.perf_counter()
    result = run(*arguments)
    return time.perf_counter() - began, result


def first_within(run, ladder, name, target, patience=np.inf):
    """Seconds, setting and error of the first accurate run, unless runs outlast the patience."""
    for setting in ladder:
        seconds, x = timed(run, setting, N)
        error = abs(np.mean(x.astype(float) ** 2) / SYSTEMS[name][3] - 1)
        if error <= target:
            return seconds, setting, error
        if seconds > patience:
            break
    return np.inf, setting, error


def compare(name, target, threads):
    run = partial(ours, name, threads)
    _, tolerance, our_error = first_within(run, TOLERANCES, name, target)
    methods = ["heun", "midpoint"] if SYSTEMS[name][2] == "additive" else []
    best = (np.inf,)
    for method in *methods, "srk", "euler":
        found = first_within(partial(theirs, name, method), STEPS, name, target, best[0])
        best = min(best, (*found, method))
    _, steps, error, method = best
    for n in N, 1000:
        our_time = min(timed(run, tolerance, n)[0] for _ in range(3))
        their_time = min(timed(theirs, name, method, steps, n)[0] for _ in range(3))
        plain_time, _ = timed(theirs, name, method, steps, n, False)
        print(
            f"| {name} | {n:,} | {our_time:.3f} s ({tolerance:.2g}, {our_error:.4f}) | "
            f"{their_time:.2f} s ({method}, 1/{steps}, {error:.4f}) | {their_time / our_time:.0f} |"
            f" {plain_time / our_time:.0f} |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--error", type=float, default=0.005)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    print("| System | n | dynflow (tolerance, error) | torchsde (method, step, error) ", end="")
    print("| Ratio | With its default Brownian motion |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in SYSTEMS:
        compare(name, options.error, options.threads)
