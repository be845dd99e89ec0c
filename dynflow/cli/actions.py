"""What each verb does: a call or two of the Python interface. Each returns the text to print."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dynflow
from dynflow.core.files import writable, write_netcdf

if TYPE_CHECKING:
    import xarray as xr


def run(kind: str, **keys: Any) -> str:
    return import_module(f"dynflow.experiments.{kind}").run(**keys)


def systems() -> str:
    return import_module("dynflow.systems").describe_catalogue()


def simulate(out: str, **keys: Any) -> str:
    with dynflow.simulate(out=out, **keys) as trajectories:
        return _wrote(out, trajectories)


def fit(out: str, **keys: Any) -> str:
    checkpoint = Path(f"{writable(out)}.checkpoint")
    dynflow.fit(checkpoint=checkpoint, **keys).save(out)
    checkpoint.unlink(missing_ok=True)
    return f"wrote {out}"


def sample(model: str, out: str, **keys: Any) -> str:
    trajectories = dynflow.load(model).sample(**keys)
    write_netcdf(trajectories, out)
    return _wrote(out, trajectories)


def probability(model: str, **keys: Any) -> str:
    return str(dynflow.load(model).probability(**keys))


def likelihood(model: str, out: str | None = None, **keys: Any) -> str:
    log_prob = dynflow.load(model).log_prob(**keys)
    mean, count = float(log_prob.mean()), int(log_prob.count())
    summary = f"mean log density of {count} trajectories: {mean:.6g} nats"
    if out is None:
        return summary
    write_netcdf(log_prob.to_dataset(promote_attrs=True), out)
    return f"{summary}\nwrote {out}"


def evaluate(model: str, out: str | None = None, **keys: Any) -> str:
    from dynflow.trajectories.evaluation import summary, write_report

    scores = dynflow.evaluate(dynflow.load(model), **keys)
    if out is None:
        return summary(scores)
    write = write_netcdf if out.lower().endswith(".nc") else write_report
    write(scores, out)
    return f"{summary(scores)}\n\nwrote {out}"


def _wrote(out: str, trajectories: "xr.Dataset") -> str:
    names = ", ".join(map(str, trajectories.data_vars))
    sizes = ", ".join(f"{dim}: {size}" for dim, size in trajectories.sizes.items())
    return f"wrote {out}: {names} ({sizes})"


ACTIONS: dict[str, Callable[..., str]] = {
    action.__name__: action
    for action in (run, systems, simulate, fit, sample, probability, likelihood, evaluate)
}
