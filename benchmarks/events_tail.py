"""How far a surrogate's tail can be trusted: P(max(x) > threshold) beside the simulator's.

python benchmarks/events_tail.py lorenz=lorenz.model double_well=double_well.model
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import dynflow

CHUNK, CHUNKS = 100_000, 30
PROBABILITIES = 10.0 ** -np.arange(1, 6)


def true_maxima(system, length):
    runs = (dynflow.simulate(system, n=CHUNK, length=length, seed=100 + k) for k in range(CHUNKS))
    return np.sort(np.concatenate([run.x.max("time").values for run in runs]))[::-1]


def draw(axes, system, model):
    maxima = true_maxima(system, model.window)
    ranks = np.unique(np.geomspace(5, len(maxima) / 2, 200).astype(int))
    axes.semilogy(maxima[ranks], ranks / len(maxima), color="black", label="simulator")
    thresholds = maxima[(PROBABILITIES * len(maxima)).astype(int)]
    chances = [model.probability(f"max(x) > {level}", evaluations=60_000) for level in thresholds]
    value, low, high = np.array([(c.estimate, c.low, c.high) for c in chances]).T
    axes.errorbar(thresholds, value, [value - low, high - value], fmt="o", label="surrogate, 95%")
    axes.set(title=system, xlabel="threshold", ylabel="P(max(x) > threshold)")
    axes.grid(alpha=0.3)
    axes.legend()
    for row in zip(thresholds, PROBABILITIES, value, low, high, strict=True):
        print(system, "threshold {:.4g}: true {:.0e}, model {:.2g} ({:.2g} to {:.2g})".format(*row))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="SYSTEM=MODEL")
    parser.add_argument("--out", default="docs/figures/events-tail.png")
    options = parser.parse_args()
    figure = Figure(figsize=(4 * len(options.models), 3.4), layout="constrained")
    panels = figure.subplots(1, len(options.models), squeeze=False)[0]
    for axes, pair in zip(panels, options.models, strict=True):
        system, path = pair.split("=", 1)
        draw(axes, system, dynflow.load(path))
    figure.savefig(options.out, dpi=110)


if __name__ == "__main__":
    main()
