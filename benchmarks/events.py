"""Speed, effective number and probability of a fitted model's event samples.

python benchmarks/events.py lorenz.model "max(x) > 19" --runs 8 --brute 1000000
"""

import argparse
import time

import numpy as np

import dynflow


def summaries(samples):
    """(sample, k): each variable's mean, extremes and every tenth step."""
    series = [variable.values for variable in samples.data_vars.values()]
    return np.column_stack(
        [column for x in series for column in (x.mean(1), x.max(1), x.min(1), *x[:, ::10].T)]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("event")
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--evaluations", type=int)
    parser.add_argument("--runs", type=int, default=1, help="independent runs")
    parser.add_argument("--brute", type=int, help="plain draws to compare the probability with")
    options = parser.parse_args()
    model = dynflow.load(options.model)
    model.sample(1)  # imports the solver

    runs, keys = [], {key: getattr(options, key) for key in ("event", "method", "evaluations")}
    for seed in range(options.runs):
        start = time.perf_counter()
        runs.append(model.sample(options.n, seed=seed, **keys))
        seconds = time.perf_counter() - start
        notes = (f"{name}={c.item():.3g}" for name, c in runs[-1].coords.items() if _is_number(c))
        print(f"{seconds:.1f} s, {options.n / seconds:.0f} a second:", *notes, flush=True)
    if len(runs) > 1:
        table = np.array([summaries(run) for run in runs], float)
        inflation = table.mean(1).var(0, ddof=1) / table.var((0, 1))
        reported = np.mean([run.effective_samples for run in runs])
        print(f"effective number: {reported:.0f} reported, {1 / inflation.mean():.0f} between runs")
        values = [float(run.event_probability) for run in runs]
        margin = 1.96 * np.std(values, ddof=1) / len(runs) ** 0.5
        print(f"mean probability: {np.mean(values):.3g} +- {margin:.2g}")
    if options.brute:
        keys = {"method": "rejection", "evaluations": options.brute, "seed": options.runs}
        print(model.probability(options.event, **keys))


def _is_number(coordinate):
    return coordinate.ndim == 0 and coordinate.dtype.kind == "f"


if __name__ == "__main__":
    main()
