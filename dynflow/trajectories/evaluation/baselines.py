"""The forecasts to beat: climatology, persistence and a vector autoregression.

Each is a point forecast plus the quantiles of its own errors on the training data, by lead and
column. So each is calibrated and may be skewed, and none loses for a badly chosen noise model.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dynflow.core.errors import DynflowError
from dynflow.trajectories.evaluation.record import Record, evenly, observed_mean

BASELINES = ["climatology", "persistence", "autoregression"]
_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # the orders, and numbers of EOFs, to try
_MOST_PREDICTORS = 256
_MOST_VALUES = 2_000_000  # in one array of cases
_FOLDS = 5
_QUANTILES = (np.arange(100) + 0.5) / 100


class Autoregression(NamedTuple):
    """x[t] = weights . (1, terms[t], x[t - order : t] @ basis). Order 0 is the climatology."""

    order: int
    basis: np.ndarray  # (column, mode): a field's past is seen through its leading EOFs
    weights: np.ndarray = np.empty(0)

    def predictors(self, past: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """From `past` (case, step, mode) and the next step's `terms` (case, term)."""
        lags = past[:, past.shape[1] - self.order :].reshape(len(past), -1)
        return np.column_stack([np.ones(len(past)), terms, lags])

    def forecast(self, cases: Record, history: int) -> np.ndarray:
        """The mean of every step after the first `history`: (case, lead, column)."""
        past, means = cases.values[:, :history] @ self.basis, []
        for step in range(history, cases.terms.shape[1]):
            # An unstable fit must lose the comparison, not overflow.
            mean = (self.predictors(past, cases.terms[:, step]) @ self.weights).clip(-1e6, 1e6)
            past = np.concatenate([past[:, 1:], (mean @ self.basis)[:, None]], axis=1)
            means.append(mean)
        return np.stack(means, axis=1)


class _Fit(NamedTuple):
    model: Autoregression
    errors: np.ndarray  # (case, lead, column), each from a fit that left the case's fold out

    def loss(self) -> float:
        return float(np.nanmean(np.abs(self.errors)))


class Baselines:
    """Fitted to `training`, and limited to orders that `test` has the history for."""

    def __init__(self, training: Record, test: Record, lead: int) -> None:
        self.training, self.lead = training, lead
        columns = training.values.shape[-1]
        orders = [p for p in _SIZES if _affords(training, p, lead) and _affords(test, p, lead)]
        self.history = max(orders, default=1)
        starts = training.starts(self.history, lead)
        if len(starts) < _FOLDS:
            raise DynflowError(
                f"the training data have too few unbroken stretches of {lead + 1} steps "
                "to fit the baselines: lower lead="
            )
        self.starts = evenly(starts, int(np.clip(_MOST_VALUES / lead / columns, 50, 2000)))
        self.cases = training.cut(self.starts, -self.history, lead)

        self.climatology, climatology_errors = self._fit(0, np.empty((columns, 0)))
        # The number of EOFs is chosen at order 1, and then the order.
        basis = min((self._fit(1, basis) for basis in _bases(training)), key=_Fit.loss).model.basis
        orders = [p for p in orders if p * basis.shape[1] <= _MOST_PREDICTORS] or [1]
        self.autoregression, errors = min((self._fit(p, basis) for p in orders), key=_Fit.loss)
        truth = self.cases.values[:, self.history :]
        self.spreads = [
            np.nanquantile(error, _QUANTILES, axis=0, method="hazen")
            for error in (
                climatology_errors,
                truth - self._persist(self.cases, self.history),
                errors,
            )
        ]

    def anomalies(self, values: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Values less the climatology."""
        return values - self.climatology.weights[0] - terms @ self.climatology.weights[1:]

    def forecast(self, case: Record, history: int) -> list[np.ndarray]:
        """For one case, the quantiles (quantile, lead, column) of each of BASELINES."""
        means: list[Callable[[Record, int], np.ndarray]] = [
            self.climatology.forecast,
            self._persist,
            self.autoregression.forecast,
        ]
        return [mean(case, history) + q for mean, q in zip(means, self.spreads, strict=True)]

    def _persist(self, cases: Record, history: int) -> np.ndarray:
        last = self.anomalies(cases.values[:, history - 1], cases.terms[:, history - 1])
        return self.climatology.forecast(cases, history) + last[:, None]

    def _fit(self, order: int, basis: np.ndarray) -> _Fit:
        """Least squares on all of the data, and its errors under blocked cross-validation."""
        model = Autoregression(order, basis)
        rows = evenly(
            self.training.starts(order, 1), max(500, min(20_000, _MOST_VALUES // len(basis)))
        )
        steps = self.training._replace(values=self.training.values @ basis).cut(rows, -order, 1)
        x = model.predictors(steps.values[:, :-1], steps.terms[:, -1])
        y = self.training.values[tuple(rows.T)]
        xx, xy = x.T @ x, x.T @ y

        length = self.training.values.shape[1]
        position = rows @ (length, 1)
        forecasts = []
        for fold in np.array_split(self.starts, _FOLDS):
            first, last = fold[[0, -1]] @ (length, 1)
            out = (position >= first) & (position < last + self.lead)
            weights = _solve(xx - x[out].T @ x[out], xy - x[out].T @ y[out])
            cases = self.training.cut(fold, -self.history, self.lead)
            forecasts.append(model._replace(weights=weights).forecast(cases, self.history))
        errors = self.cases.values[:, self.history :] - np.concatenate(forecasts)
        return _Fit(model._replace(weights=_solve(xx, xy)), errors)


def _solve(xx: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """The normal equations, ignoring predictors that repeat others to single precision."""
    return np.linalg.lstsq(xx, xy, rcond=1e-13)[0]


def _affords(record: Record, order: int, lead: int) -> bool:
    """Whether so long a history keeps two thirds of the cases."""
    return 3 * len(record.starts(order, lead)) >= 2 * len(record.starts(1, lead))


def _bases(record: Record) -> list[np.ndarray]:
    """The views of the past to choose from: every column of a small state, or leading EOFs."""
    columns = record.values.shape[-1]
    bases = [np.eye(columns)] if columns <= _MOST_PREDICTORS else []
    if columns > 8:
        rows = evenly(record.values.reshape(-1, columns), 1000)
        eofs = np.linalg.svd(np.nan_to_num(rows - observed_mean(rows, 0)), full_matrices=False).Vh
        bases += [eofs[:modes].T for modes in _SIZES if modes < len(eofs)]
    return bases
