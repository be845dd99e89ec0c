"""Whether the model replays its training data."""

import numpy as np
import xarray as xr

from dynflow.trajectories.evaluation.intervals import interval
from dynflow.trajectories.evaluation.record import Record, evenly

_STRETCH = 8  # steps compared at a time
_QUERIES = 500
_MOST_VALUES = 2_000_000
_PLOTTED = np.linspace(0.01, 0.99, 50)


def memorisation(drawn: np.ndarray, training: Record, rng: np.random.Generator) -> xr.Dataset:
    """Compare how near drawn and real stretches come to the training data.

    The yardstick is the distance from a training stretch to the nearest one that does not overlap
    it: how near an honest sample gets, whether or not the test data have drifted. A copy is nearer
    than half of the yardstick's lowest decile. `drawn` has shape (window, step, column).
    """
    length = min(_STRETCH, drawn.shape[1])
    while length > 1 and not len(training.starts(length - 1, 1)):
        length -= 1
    ends = training.starts(length - 1, 1)[: max(_MOST_VALUES // (length * drawn.shape[2]), 100)]
    library = training.cut(ends, 1 - length, 1).values
    position = ends @ (training.values.shape[1] + length, 1)

    windows = evenly(drawn, _QUERIES)
    steps = rng.integers(drawn.shape[1] - length + 1, size=(len(windows), 1)) + np.arange(length)
    stretches = windows[np.arange(len(windows))[:, None], steps]
    own = evenly(np.flatnonzero(_moves(library)), _QUERIES)
    yardstick = _nearest(library[own], library, position[own], position, length)
    distances = _nearest(stretches[_moves(stretches)], library)
    yardstick = yardstick[np.isfinite(yardstick)]
    if not len(yardstick) or not len(distances):
        return xr.Dataset()

    copies = distances < np.quantile(yardstick, 0.1) / 2
    quantiles = [np.quantile(x, _PLOTTED) for x in (yardstick, distances)]
    return xr.Dataset(
        {
            "copies": ("bound", interval(copies.astype(float), block=1).clip(0, 1)),
            "nearest_distance": (("source", "share"), quantiles),
        },
        coords={"source": ["training", "model"], "share": _PLOTTED},
    )


def _moves(stretches: np.ndarray) -> np.ndarray:
    """A flat stretch, such as a dry week, equals another one without being its copy."""
    return np.ptp(stretches, axis=1).any(-1)


def _nearest(
    queries: np.ndarray,
    library: np.ndarray,
    query_position: np.ndarray | None = None,
    library_position: np.ndarray | None = None,
    overlap: int = 0,
) -> np.ndarray:
    """Root mean square distance from each query to the library, past stretches that overlap it."""
    rows = library.reshape(len(library), -1)
    norms, nearest = (rows**2).sum(1), np.empty(len(queries))
    for index, query in enumerate(queries.reshape(len(queries), rows.shape[1])):
        squares = norms - 2 * (rows @ query)
        if query_position is not None and library_position is not None:
            squares[np.abs(library_position - query_position[index]) < overlap] = np.inf
        nearest[index] = squares.min() + query @ query
    return np.sqrt(nearest.clip(0) / rows.shape[1])
