"""The paper's Tables 5 and 7: the distribution of an event's constraint, true and generated."""

from collections.abc import Mapping, Sequence
from time import monotonic

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from dynflow.core.errors import DynflowError, positive_number, unknown, whole_number
from dynflow.core.files import write_netcdf
from dynflow.core.loss import named_loss
from dynflow.experiments.report import output_folder, save_figure, table
from dynflow.systems import simulate
from dynflow.trajectories.fitting import fit

BINS = 128
TEST_SETS = 8
SHOWN = 5

Sets = Sequence[np.ndarray]


def constraint(system: str, data: xr.Dataset) -> np.ndarray:
    """The paper's C for each trajectory, positive in the event."""
    if system == "lorenz":
        return 0.6 - np.abs(np.fft.rfft(data.x.values / 20))[:, 1:].mean(1)
    if system == "fitzhugh_nagumo":
        return 5 * ((data.x1.values + data.x2.values) / 2).max(1) - 2.5
    raise unknown("benchmark", system, ["lorenz", "fitzhugh_nagumo"])


def distances(values: np.ndarray, test: np.ndarray) -> tuple[float, float]:
    """TV and KL(test || values) between histograms over the test set's range.

    TV counts mass outside that range as error. For KL, a bin with no value gets half of one.
    """
    expected, edges = np.histogram(test, BINS)
    found = np.histogram(values, edges)[0]
    p, q = expected / len(test), found / len(values)
    filled = np.maximum(found, 0.5)[p > 0] / len(values)
    return (np.abs(p - q).sum() + 1 - q.sum()) / 2, (p[p > 0] * np.log(p[p > 0] / filled)).sum()


def run(
    system: str,
    event: str,
    published: Mapping[str, Sequence[float]],
    losses: Sequence[str],
    minutes: float,
    steps: int | None,
    path: str,
    network: str,
    n: int,
    event_samples: int,
    guided_samples: int,
    seed: int,
    out: str,
) -> str:
    for loss in losses:
        named_loss(loss, path)
    positive_number("minutes", minutes)
    whole_number("event_samples", event_samples)
    whole_number("guided_samples", guided_samples, least=0)
    training = simulate(system, n, seed=seed)
    tests = [constraint(system, simulate(system, n, seed=seed + 1 + k)) for k in range(TEST_SETS)]
    event_tests = [test[test > 0] for test in tests]
    if min(map(len, event_tests)) < 2:
        raise DynflowError(f"n={n} leaves a test set with hardly any event: raise it")
    folder = output_folder(out)

    def row(name: str, method: str, plain: Sets, events: Sets) -> list[str]:
        scores = [
            np.mean([distances(v, t) for v, t in zip(values, truth, strict=True)], 0)
            for values, truth in ((plain, tests), (events, event_tests))
        ]
        return [name, method, *(f"{figure:.4f}" for figure in np.transpose(scores).flat)]

    rows = [["Model", "Events drawn by", "TV", "TV | E", "KL", "KL | E"]]
    rows += [[f"{k} (paper)", "guidance", *(f"{v:.4f}" for v in p)] for k, p in published.items()]
    notes = []
    for loss in losses:
        budget = {"minutes": minutes} if steps is None else {"steps": steps}
        model = fit(training, seed=seed, loss=loss, path=path, network=network, **budget)  # type: ignore[arg-type]
        started = monotonic()
        samples = model.sample(n, seed=seed)
        rate = n / (monotonic() - started)
        events = model.sample(event_samples, seed=seed + 1, event=event)
        model.save(folder / f"{loss}.model")
        write_netcdf(samples, folder / f"{loss}_samples.nc")
        write_netcdf(events, folder / f"{loss}_events.nc")

        name, plain = f"{loss.upper()} (dynflow)", [constraint(system, samples)] * TEST_SETS
        rows.append(row(name, "exact sampling", plain, [constraint(system, events)] * TEST_SETS))
        notes.append(
            f"{name}: P(E) = {(plain[0] > 0).mean():.4f}; {rate:,.0f} trajectories a second"
        )
        if guided_samples:
            guided = model.sample(guided_samples, seed=seed + 2, event=event, method="guidance")
            values = constraint(system, guided)
            rows.append(row(name, "guidance", plain, [values] * TEST_SETS))
            notes.append(
                f"{name}: {(values > 0).mean():.1%} of {guided_samples} guided samples in E"
            )
        figure = _figure(system, training, samples, events)
        save_figure(figure, folder / f"{loss}.png")

    # A floor draws up to as many true samples as the model did, from the other test sets.
    random, pool = np.random.default_rng(seed), np.concatenate(event_tests)

    def others(sets: Sets, count: int) -> Sets:
        pools = (np.concatenate([*sets[:k], *sets[k + 1 :]]) for k in range(TEST_SETS))
        return [random.permutation(pool)[:count] for pool in pools]

    for wanted in filter(None, (event_samples, guided_samples)):
        count = min(wanted, len(pool) - max(map(len, event_tests)))
        floor = others(tests, n), others(event_tests, count)
        rows.append(row("Floor: true system", f"{count} true", *floor))
    notes.append(f"True system: P(E) = {np.mean(np.concatenate(tests) > 0):.4f}, for E: {event}")
    return "\n".join([table(rows), "", *notes, f"Models, samples and figures: {folder}"])


def _figure(system: str, true: xr.Dataset, samples: xr.Dataset, events: xr.Dataset) -> Figure:
    figure = Figure(figsize=(11, 5.6), layout="constrained")
    panels = figure.subplot_mosaic("aabbcc;dddeee")
    name = next(iter(true.data_vars))
    titles = {"a": "True", "b": "Generated", "c": "Generated in the event"}
    for (panel, title), data in zip(titles.items(), (true, samples, events), strict=True):
        panels[panel].plot(data.time, data[name][:SHOWN].T, linewidth=1)
        panels[panel].set(title=title, xlabel="time", ylabel=name)
    panels["b"].sharey(panels["a"])
    panels["c"].sharey(panels["a"])

    truth = constraint(system, true)
    for panel, title, expected, data in (
        ("d", "All trajectories", truth, samples),
        ("e", "In the event", truth[truth > 0], events),
    ):
        _, edges, _ = panels[panel].hist(expected, BINS, density=True, color="0.8", label="true")
        values = constraint(system, data)
        panels[panel].hist(values, list(edges), density=True, histtype="step", label="generated")
        panels[panel].set(title=title, xlabel="constraint C", ylabel="density")
    panels["d"].legend()
    return figure
