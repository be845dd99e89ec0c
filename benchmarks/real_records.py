"""Forecast skill on six real records, beside climatology, persistence and an autoregression.

    python benchmarks/real_records.py FOLDER [--minutes 2 | --steps N] [--only enso soi] [--tune]

Each model is fitted with defaults on the first four fifths of the time axis, and forecasts from at
most 200 starts in the rest, with 100 members. docs/own-data.md says where the files come from.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

import dynflow
from dynflow.trajectories.reading import read


class Protocol(NamedTuple):
    file: str
    variables: list[str]
    lead: int


RECORDS = {
    "enso": Protocol("enso_data.csv", ["Nino12", "Nino3", "Nino4"], 12),
    "soi": Protocol("soi.nc", ["DSOI"], 12),
    "rmm": Protocol("rmm.74toRealtime.txt", ["RMM1", "RMM2"], 30),
    "sst": Protocol("FOSI.SST.eastern_pacific.nc", ["SST"], 2),
    "ts": Protocol("atm.20C.hourly6-1990-1995-TS.nc", ["TS"], 28),
    "pendulum": Protocol("DoublePendulumDataForParameterEstimation.mat", ["Y_id", "Y_vad"], 50),
}


def pendulum(path: Path, array: str) -> xr.Dataset:
    data = read(path, variables=array).isel(time=slice(None, None, 10))
    names = dict(zip(data, ["angle1", "angle2", "speed1", "speed2"], strict=True))
    return data.rename(names).drop_vars("run_offset")


def four_fifths(data: xr.Dataset, dim: str = "time") -> xr.Dataset:
    return data.isel({dim: slice(4 * data.sizes[dim] // 5)})


def parts(name: str, folder: Path, tune: bool) -> tuple[xr.Dataset, xr.Dataset]:
    """The data to fit and to evaluate on. `evaluate` scores only the steps that were not fitted."""
    file, variables, _ = RECORDS[name]
    if name == "pendulum":
        training, test = (pendulum(folder / file, array) for array in variables)
        return (four_fifths(training, "sample"), training) if tune else (training, test)
    data = read(folder / file, variables=variables)
    data = four_fifths(data) if tune else data
    return four_fifths(data), data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the six files are")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, help="for each fit; 2 by default")
    budget.add_argument("--steps", type=int, help="for each fit, in place of minutes")
    parser.add_argument("--only", nargs="+", choices=list(RECORDS), default=list(RECORDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--tune", action="store_true", help="drop the test data first, to choose settings fairly"
    )
    args = parser.parse_args()

    columns = ["Record", "Starts", "dynflow", "Climatology", "Persistence", "Autoregression"]
    columns += ["Ratio to the best (95%)", "90% coverage (95%)"]
    print(f"| {' | '.join(columns)} |\n|{' --- |' * len(columns)}")
    ratios = {}
    for name in args.only:
        training, test = parts(name, args.folder, args.tune)
        model = dynflow.fit(training, minutes=args.minutes, steps=args.steps, seed=args.seed)
        scores = dynflow.evaluate(model, test, lead=RECORDS[name].lead, seed=args.seed)
        best = scores.mean_crps.drop_sel(forecaster="model").idxmin().item()
        ratio = scores.crps_ratio.sel(baseline=best)
        ratios[name] = float(ratio.sel(bound="estimate"))
        cells = [name, str(scores.attrs["starts"]), *(f"{c:.4f}" for c in scores.mean_crps.values)]
        cells += [interval(ratio), interval(scores.coverage.sel(level=0.9))]
        print(f"| {' | '.join(cells)} |", flush=True)
    if linear := [ratio for name, ratio in ratios.items() if name != "pendulum"]:
        print(f"\nMean ratio without the pendulum: {np.mean(linear):.3f}")


def interval(score: xr.DataArray) -> str:
    return "{:.3f} ({:.3f} to {:.3f})".format(*score.sel(bound=["estimate", "low", "high"]).values)


if __name__ == "__main__":
    main()
