"""FM beside FDM at equal time on the paper's two systems, where only the opening is a flow.

python benchmarks/openings.py [--minutes 0.5] [--seed 0]
"""

import argparse
from dataclasses import replace

import dynflow
from dynflow.experiments.trajectories import constraint, distances

N = 32_000


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=0.5)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    for system in "lorenz", "fitzhugh_nagumo":
        training, test = (dynflow.simulate(system, N, seed=args.seed + k) for k in (0, 1))
        for loss in "fm", "fdm":
            model = dynflow.fit(training, minutes=args.minutes, loss=loss, seed=args.seed)
            flows = replace(model, forecasters=[model.forecasters[0].unsettled()])
            tv = distances(constraint(system, flows.sample(N)), constraint(system, test))[0]
            first = model.log_prob(test.isel(sample=slice(2000), time=slice(1))).median()
            print(f"{system}, {loss}: TV {tv:.4f} with the flow's opening, log_prob {first:.2f}")


if __name__ == "__main__":
    main()
