"""Do the 95% intervals cover, and are they tight? On a Gaussian series whose answers are known.

python benchmarks/events_coverage.py
"""

import argparse

import numpy as np
import torch
import xarray as xr
from scipy.stats import norm

from dynflow.guidance import sampling
from dynflow.guidance.events import make_event
from dynflow.guidance.problem import Budget, Problem

STEPS = 12
COVARIANCE = 0.8 ** abs(np.arange(STEPS)[:, None] - np.arange(STEPS))
ROOT = torch.tensor(np.linalg.cholesky(COVARIANCE), dtype=torch.float32)
LAYOUT = xr.Dataset({"x": (("sample", "time"), np.zeros((1, STEPS)))})


def estimate(truth, seed, evaluations):
    event = make_event(f"x[-1] > {norm.isf(truth)}", LAYOUT)
    generator = torch.Generator().manual_seed(seed)
    with Budget(evaluations) as budget:
        problem = Problem(lambda z: {"x": z[..., 0] @ ROOT.T}, (STEPS, 1), generator, budget, event)
        outcome = sampling.probability(problem)
    return outcome.estimate.value, *outcome.interval, budget.spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    print("| Probability | Covered | Width ratio | Bias | Error | Trajectories | Saving |")
    print("| --- " * 7 + "|")
    for power, evaluations in [*((power, None) for power in range(1, 7)), (6, 150_000)]:
        truth, seeds = 10.0**-power, range(power * runs, (power + 1) * runs)
        results = [estimate(truth, seed, evaluations) for seed in seeds]
        value, low, high, spent = np.array(results).T
        covered = ((low < truth) & (truth < high)).sum()
        width = (high - low).mean() / (2 * 1.96 * value.std(ddof=1))
        error = np.sqrt(np.mean((value / truth - 1) ** 2))
        saving = (1 - truth) / (truth * error**2) / spent.mean()
        print(
            f"| 1e-{power} | {covered} of {runs} | {width:.2f} | {value.mean() / truth - 1:+.1%}"
            f" | {error:.1%} | {spent.mean():,.0f} | {saving:,.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
