"""FDM against FM on two densities: at equal steps, at equal time, and on scarce data.

    python benchmarks/divergence_matching.py [--seeds 3] [--steps 1500] [--estimators]

FM is the same code with divergence_weight=0. At equal time it gets the seconds that FDM took.
"""

import argparse
from dataclasses import replace
from time import perf_counter

import numpy as np
import torch

from dynflow import FDMLoss
from dynflow.core.seeding import stream
from dynflow.core.solvers import ODESolver
from dynflow.core.training import Budget
from dynflow.experiments.densities import Checkerboard, GaussianMixture, fit_density
from dynflow.experiments.report import table

FDM = FDMLoss(differences=True)
FM = replace(FDM, divergence_weight=0)
OTHERS = {
    "FDM, a third of the batch": replace(FDM, fraction=1 / 3),
    "squared trace": FDMLoss(estimator="squared"),
    "equation 13, weight 0.1": FDMLoss(estimator="paper", divergence_weight=0.1),
}
# Each density, its test points, and solver steps enough for its KL.
DENSITIES = {"checkerboard": (Checkerboard(), 6000, 24), "mixture": (GaussianMixture(), 3000, 10)}
PLENTY, SCARCE = 500_000, 1000


def gradient_share(model, points):
    """|gradient of the divergence term| over the sum of both terms' norms, on one batch."""
    loss = FDM(model.field, (points[:1024] - model.centre) / model.scale, generator=stream(0))
    flow, term = (
        torch.nn.utils.get_total_norm(
            torch.autograd.grad(part, list(model.field.parameters()), retain_graph=True)
        )
        for part in (loss.flow, loss.divergence)
    )
    return float(term / (flow + term))


def compare(name, seed, steps, estimators):
    density, test_size, solver_steps = DENSITIES[name]
    points, test = density.sample(PLENTY, stream(seed, 1)), density.sample(test_size, stream(0, 2))
    results = {}

    def measure(label, loss, budget, data=points, validation=None):
        started = perf_counter()
        model = fit_density(data, loss, budget, seed, validation)
        seconds = perf_counter() - started
        gaps = density.log_prob(test) - model.log_prob(test, ODESolver("rk4", solver_steps))
        results[label] = float(gaps.mean()), seconds
        return model

    share = gradient_share(measure("FDM", FDM, Budget(steps=steps)), points)
    measure("FM, equal steps", FM, Budget(steps=steps))
    measure("FM, equal time", FM, Budget(minutes=results["FDM"][1] / 60))
    for label, loss in OTHERS.items() if estimators else ():
        measure(label, loss, Budget(steps=steps))
    validation = density.sample(SCARCE // 2, stream(seed, 3))
    for label, loss in ("FDM, scarce", FDM), ("FM, scarce", FM):
        measure(label, loss, Budget(steps=steps), points[:SCARCE], validation)
    return results, share


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--estimators", action="store_true", help="add the other estimators")
    parser.add_argument("--only", nargs="+", choices=DENSITIES, default=DENSITIES)
    args = parser.parse_args()
    fit_density(torch.randn(9, 2), FDM, Budget(steps=20), 0)  # so that no timing pays for imports
    for name in args.only:
        runs = [compare(name, seed, args.steps, args.estimators) for seed in range(args.seeds)]
        rows = [[name, "KL, nats", "deviation over seeds", "seconds"]]
        for label in runs[0][0]:
            kl, seconds = np.transpose([results[label] for results, _ in runs])
            spread = f"{kl.std(ddof=1):.4f}" if len(kl) > 1 else "-"
            rows.append([label, f"{kl.mean():.4f}", spread, f"{seconds.mean():.1f}"])
        share = np.mean([share for _, share in runs])
        print(f"{table(rows)}\nThe term's share of the gradient: {share:.0%}\n", flush=True)


if __name__ == "__main__":
    main()
