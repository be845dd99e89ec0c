"""Default fits of noisy, partly observed and long-running systems, against their simulators.

python benchmarks/surrogates.py [--minutes 2] [--only NAME ...]
"""

import argparse
from time import perf_counter

import numpy as np
import xarray as xr
from scipy.stats import norm

import dynflow
from dynflow.experiments.trajectories import distances

RUNS, WINDOW = 8000, 60


def fitted(system, minutes, **keys):
    data = dynflow.simulate(system, RUNS, length=WINDOW, seed=0)
    model = dynflow.fit(data, minutes=minutes, **keys)
    started = perf_counter()
    model.sample(RUNS)
    print(
        f"{system}: context {model.context}, {RUNS / (perf_counter() - started):,.0f} runs a second"
    )
    return model


def ornstein_uhlenbeck(minutes):
    """dx = -x dt + dW, every 0.1."""
    model, memory = fitted("ornstein_uhlenbeck", minutes), np.exp(-0.1)
    decay = memory ** np.arange(1, 11)
    for start in 0.5, 1.5:
        given = xr.Dataset({"x": ("time", [start])}, coords={"time": [0.0]})
        x = model.sample(200_000, given=given, lead=10).x.values[:, 1:]
        errors = np.abs([x.mean(0) / (start * decay) - 1, x.var(0) / ((1 - decay**2) / 2) - 1])
        print(
            "  from {}: worst error of mean {:.1%}, of variance {:.1%}".format(
                start, *errors.max(1)
            )
        )
    test = dynflow.simulate("ornstein_uhlenbeck", 500, length=WINDOW, seed=1)
    x, deviation = test.x.values, np.sqrt((1 - memory**2) / 2)
    truth = norm.logpdf(x[:, 1:], memory * x[:, :-1], deviation).sum(1)
    gap = (truth - model.log_prob(test, given=test.isel(time=slice(1))).values).mean()
    print(f"  log_prob is {gap / (WINDOW - 1):.4f} nats a step below the truth")


def double_well(minutes):
    def switches(data):
        """Passages from below -0.5 to above 0.5, or back, for each step."""
        side = np.sign(data.x.where(abs(data.x) > 0.5)).to_pandas().ffill(axis=1).to_numpy()
        return (side[:, 1:] * side[:, :-1] < 0).mean()

    ours = switches(fitted("double_well", minutes).sample(2000, length=1000))
    true = switches(dynflow.simulate("double_well", 2000, length=1000, seed=1))
    print(f"  switches a step: {ours:.5f}, true {true:.5f} ({ours / true - 1:+.1%})")


def lorenz_from_x(minutes):
    def correlations(x):
        x = x - x.mean()
        return np.array([(x[:, lag:] * x[:, :-lag]).mean() for lag in range(1, 31)]) / x.var()

    ours = fitted("lorenz", minutes, variables=["x"]).sample(RUNS).x.values
    true, other = (dynflow.simulate("lorenz", RUNS, seed=seed).x.values for seed in (1, 2))
    for name, x in ("model", ours), ("true system", other):
        tv, gap = distances(x.ravel(), true.ravel())[0], correlations(x) - correlations(true)
        print(f"  {name}: histogram TV {tv:.4f}, worst autocorrelation error {abs(gap).max():.4f}")


def long_runs(system, model):
    """100 windows on end: the error of each mean and deviation, in true deviations."""
    ours = model.sample(300, length=100 * WINDOW)
    true = dynflow.simulate(system, 300, length=100 * WINDOW, seed=1)
    ours, true = (data.to_dataarray().values.reshape(len(data), -1) for data in (ours, true))
    errors = np.abs([ours.mean(1) - true.mean(1), ours.std(1) - true.std(1)]) / true.std(1)
    print("  100 windows: worst error of mean {:.1%}, of deviation {:.1%}".format(*errors.max(1)))


CHECKS = {check.__name__: check for check in (ornstein_uhlenbeck, double_well, lorenz_from_x)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=2)
    parser.add_argument("--only", nargs="+", default=CHECKS, help="checks, or catalogue systems")
    parser.add_argument("--model", help="run one system long with this model, in place of a fit")
    args = parser.parse_args()
    for name in args.only:
        if name in CHECKS:
            CHECKS[name](args.minutes)
        else:
            long_runs(name, dynflow.load(args.model) if args.model else fitted(name, args.minutes))


if __name__ == "__main__":
    main()
