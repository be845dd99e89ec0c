"""The figures of the report. They hold none of the user's names: those stay text in the page."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_COLOURS = {  # Okabe and Ito's palette, which colour-blind readers can tell apart
    "data": "#222222",
    "model": "#0072b2",
    "training": "#bbbbbb",
    "climatology": "#999999",
    "persistence": "#e69f00",
    "autoregression": "#009e73",
}
_MODEL, _DATA = _COLOURS["model"], _COLOURS["data"]


def overview(scores: xr.Dataset) -> Figure:
    figure = Figure(figsize=(12, 3.3), layout="constrained")
    skill, coverage, copies = figure.subplots(1, 3)
    _crps(skill, scores["crps"].mean("variable"))

    levels, (share, low, high) = scores["level"].values, scores["coverage"].values
    coverage.plot([0.4, 1], [0.4, 1], color="grey", linestyle=":", label="ideal")
    coverage.errorbar(levels, share, [share - low, high - share], fmt="o", color=_MODEL)
    coverage.set(title="Interval coverage", xlabel="claimed", ylabel="observed")
    for axis in (coverage.xaxis, coverage.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    coverage.legend(frameon=False)

    copies.set(title="Distance to the nearest training stretch", xlabel="deviations")
    if "nearest_distance" in scores:
        for source in ("training", "model"):
            distances = scores["nearest_distance"].sel(source=source)
            copies.plot(distances, scores["share"], **_style(source))
        copies.set(xlim=(0, None), ylabel="share nearer than this")
        copies.legend(frameon=False)
    return _tidy(figure)


def forecasts(scores: xr.Dataset) -> Figure:
    """From the scores of one variable."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    fans, (skill, ranks, coverage) = figure.subplots(2, 3)
    lead = scores["lead"].values
    for index, axes in enumerate(fans):
        if index >= scores.sizes["example"]:
            axes.remove()
            continue
        observed = scores["fan_observed"].isel(example=index)
        # Each fan opens from the last observation.
        fan = scores["fan"].isel(example=index).transpose("percentile", "lead").values
        fan, steps = np.insert(fan, 0, observed.sel(offset=0), axis=1), np.insert(lead, 0, 0)
        axes.fill_between(steps, fan[0], fan[4], color=_MODEL, alpha=0.18, lw=0, label="90%")
        axes.fill_between(steps, fan[1], fan[3], color=_MODEL, alpha=0.35, lw=0, label="50%")
        axes.plot(steps, fan[2], color=_MODEL, label="median")
        axes.plot(observed["offset"], observed, ".-", color=_DATA, ms=4, lw=1, label="data")
        _steps(axes, f"Forecast {index + 1}", "lead, steps")
    fans[0].legend(frameon=False, ncols=2, fontsize="small")

    _crps(skill, scores["crps"])
    bins = scores.sizes["rank"]
    ranks.bar(scores["rank"], scores["rank_histogram"], 0.92 / bins, color=_MODEL)
    ranks.axhline(1 / bins, color="grey", linestyle=":")
    ranks.set(title="Rank histogram", xlabel="rank of the outcome among the members")
    coverage.axhspan(0.85, 0.95, color="grey", alpha=0.2, lw=0)
    coverage.plot(lead, scores["coverage_90_by_lead"], ".-", color=_MODEL)
    coverage.set_ylim(min(0.5, coverage.get_ylim()[0]), 1.01)
    _steps(coverage, "Coverage of the 90% interval", "lead, steps")
    for axes in (ranks, coverage):
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _tidy(figure)


def free_runs(scores: xr.Dataset) -> Figure:
    """From the scores of one variable."""
    figure = Figure(figsize=(12, 5.6), layout="constrained")
    (real, drawn, density), (tails, memory, spectrum) = figure.subplots(2, 3)
    drawn.sharey(real)
    for source, axes, title in (("data", real, "Real paths"), ("model", drawn, "Drawn paths")):
        for index, path in enumerate(scores["paths"].sel(source=source).transpose("path", "step")):
            axes.plot(path, color=_COLOURS[source], lw=1.2, alpha=0.35 if index else 1)
        _steps(axes, title, "step")
    for source in ("training", "data", "model"):
        own, style = scores.sel(source=source), _style(source)
        density.step(own["bin_centre"], own["density"], where="mid", **style)
        tails.plot(own["quantiles"], own["probability"], **style)
        memory.plot(
            np.insert(own["lag"].values, 0, 0),
            np.insert(own["autocorrelation"].values, 0, 1),
            **style,
        )
        spectrum.plot(own["frequency"], own["spectrum"].clip(1e-30), ".-", ms=3, **style)
    density.set(title="Marginal density", xlabel="value", ylim=(0, None))
    density.legend(frameon=False)
    tails.set(title="Tails", xlabel="value", ylabel="share below", yscale="logit")
    tails.set_yticks([0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999])
    tails.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    tails.minorticks_off()
    memory.axhline(0, color="grey", lw=0.5)
    _steps(memory, "Autocorrelation of anomalies", "lag, steps")
    spectrum.set(title="Spectrum of anomalies", xlabel="cycles per step", yscale="log")
    return _tidy(figure)


def _style(source: str) -> dict[str, Any]:
    return {"color": _COLOURS[source], "label": source, "lw": 3 if source == "training" else 1.5}


def _crps(axes: Axes, crps: xr.DataArray) -> None:
    for name in crps["forecaster"].values:
        style: dict[str, Any] = {"lw": 2.2, "zorder": 3} if name == "model" else {"lw": 1.3}
        values = crps.sel(forecaster=name)
        axes.plot(crps["lead"], values, ".-", ms=4, color=_COLOURS[name], label=name, **style)
    _steps(axes, "CRPS (lower is better)", "lead, steps")
    axes.set(ylabel="deviations", ylim=(0, None))
    axes.legend(frameon=False, fontsize="small")


def _steps(axes: Axes, title: str, label: str) -> None:
    axes.set(title=title, xlabel=label)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def _tidy(figure: Figure) -> Figure:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.title.set_fontsize(11)
    return figure
