"""Whether trajectories drawn with no observations look like the real ones.

`real` has shape (window, step, column). `drawn` has shape (replicate, window, step, column): each
real window has replicates with its season and forcing, and with its gaps. `training` is shaped
like `real`.
"""

from collections.abc import Callable

import numpy as np
import xarray as xr
from scipy.signal import periodogram

from dynflow.trajectories.evaluation.intervals import interval, ratio_terms
from dynflow.trajectories.evaluation.record import Layout, evenly, observed_mean

_SOURCES = ["data", "model", "training"]
_BODY = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_TAILS = np.array([0.01, 0.99])
_PLOTTED = 1 / (1 + np.exp(-np.linspace(-7, 7, 57)))  # probabilities, dense in both tails


def difference(
    statistic: Callable[[np.ndarray], np.ndarray], real: np.ndarray, drawn: np.ndarray, block: int
) -> np.ndarray:
    """Model minus data, with its interval, for a statistic that has one value per window."""
    ours = statistic(drawn.reshape(-1, *real.shape[1:]))
    ours = ours.reshape(len(drawn), len(real), *ours.shape[1:])
    # A few real windows can agree by chance; they vary at least as the model's own would.
    least_error = np.sqrt(ours.var(0, ddof=1).mean(0) / len(real))
    return interval(ours.mean(0) - statistic(real), block, ours[0, 0].size, least_error)


def marginals(
    real: np.ndarray, drawn: np.ndarray, training: np.ndarray, layout: Layout, block: int
) -> xr.Dataset:
    """Histograms, quantiles, and the share of values below quantiles of the training data."""

    def share_below(probabilities: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        marks = [np.nanquantile(training[..., own], probabilities) for own in layout.columns]
        by_column = np.stack(marks, axis=-1)[:, layout.owner]

        def statistic(windows: np.ndarray) -> np.ndarray:
            # A value on the mark counts half, so that rounded data match a continuous model.
            shares = [observed_mean(1 - np.sign(windows - mark), 1) / 2 for mark in by_column]
            return layout.by_variable(np.stack(shares, axis=1))

        return statistic

    bins = int(np.clip(np.sqrt(real[..., 0].size), 10, 40))
    centres, densities, quantiles = [], [], []
    for own in layout.columns:
        pools = [x[..., own][np.isfinite(x[..., own])] for x in (real, drawn, training)]
        ends = np.array([np.quantile(x, [0.001, 0.999]) for x in pools])
        # Samples that blow up must not squeeze the data into one bin.
        edges = np.histogram_bin_edges(ends.clip(ends[::2].min() - 5, ends[::2].max() + 5), bins)
        centres.append((edges[1:] + edges[:-1]) / 2)
        densities.append([np.histogram(x, edges)[0] / x.size / np.diff(edges) for x in pools])
        # A quantile further out than one value in the pool is only its extreme over again.
        known = [np.minimum(_PLOTTED, 1 - _PLOTTED) * x.size >= 0.5 for x in pools]
        quantiles.append(np.where(known, [np.quantile(x, _PLOTTED) for x in pools], np.nan))

    return xr.Dataset(
        {
            "bin_centre": layout.in_units(xr.DataArray(centres, dims=("variable", "bin"))),
            "density": xr.DataArray(densities, dims=("variable", "source", "bin")) / layout.scale,
            "quantiles": layout.in_units(
                xr.DataArray(quantiles, dims=("variable", "source", "probability"))
            ),
            "marginal_error": (
                ("bound", "body", "variable"),
                difference(share_below(_BODY), real, drawn, block),
            ),
            "tail_error": (
                ("bound", "tail", "variable"),
                difference(share_below(_TAILS), real, drawn, block),
            ),
        },
        coords={"source": _SOURCES, "probability": _PLOTTED, "body": _BODY, "tail": _TAILS},
    )


def dependence(
    real: np.ndarray, drawn: np.ndarray, training: np.ndarray, layout: Layout, block: int
) -> xr.Dataset:
    """Autocorrelations, spectra and the correlations between columns, from anomalies."""
    length, columns = real.shape[1:]
    lags = np.unique(np.geomspace(1, max(length // 2, 1), 30).round().astype(int))
    pairs = evenly(np.column_stack(np.triu_indices(columns, 1)), 100)

    def centred(windows: np.ndarray) -> np.ndarray:
        return windows - observed_mean(windows, (0, 1))

    def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.nan_to_num(observed_mean(a * b, 1))

    def autocorrelation(windows: np.ndarray) -> np.ndarray:
        x = centred(windows)
        products = np.stack([covariance(x[:, lag:], x[:, :-lag]) for lag in lags], axis=1)
        variances = covariance(x, x)[:, None]
        return ratio_terms(layout.by_variable(products), layout.by_variable(variances))

    def correlation(windows: np.ndarray) -> np.ndarray:
        x = centred(windows)
        x = x / np.sqrt(covariance(x, x).mean(0)).clip(1e-12)
        a, b = x[..., pairs[:, 0]], x[..., pairs[:, 1]]
        return ratio_terms(covariance(a, b), (covariance(a, a) + covariance(b, b)) / 2)

    def spectrum(windows: np.ndarray) -> np.ndarray:
        x = np.nan_to_num(centred(windows))
        power = periodogram(x, window="hann", detrend=False, axis=1)[1].mean(0)
        return layout.by_variable(power[1:]) * layout.scale.values**2

    sources = [real, drawn.reshape(-1, length, columns), training]
    scores = xr.Dataset(
        {
            "autocorrelation": (
                ("source", "lag", "variable"),
                [autocorrelation(x).mean(0) for x in sources],
            ),
            "spectrum": (("source", "frequency", "variable"), [spectrum(x) for x in sources]),
            "autocorrelation_error": (
                ("bound", "lag", "variable"),
                difference(autocorrelation, real, drawn, block),
            ),
        },
        coords={"source": _SOURCES, "lag": lags, "frequency": np.fft.rfftfreq(length)[1:]},
    )
    if len(pairs):
        scores["correlation_error"] = ("bound", "pair"), difference(correlation, real, drawn, block)
        names = np.array(layout.names)[layout.owner[pairs]]
        scores["pair"] = [f"{a} and {b}" if a != b else f"two cells of {a}" for a, b in names]
    return scores


def paths(real: np.ndarray, drawn: np.ndarray, layout: Layout) -> xr.Dataset:
    """A few real windows, each beside one of its replicates."""
    chosen = evenly(np.arange(len(real)), 5)
    both = np.stack([real[chosen], drawn[0, chosen]])[..., layout.shown]
    values = xr.DataArray(both, dims=("source", "path", "step", "variable"))
    return xr.Dataset({"paths": layout.in_units(values)}, coords={"source": _SOURCES[:2]})
