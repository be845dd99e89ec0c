"""How one variable, a number or a field at each step, becomes columns of the state."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError
from dynflow.trajectories import eofs
from dynflow.trajectories.bounds import Bounds
from dynflow.trajectories.clock import plain
from dynflow.trajectories.cycles import LEAST_SPREAD, Terms, rhythms, seasonal_spread

# Made by `simulate`, a large ensemble without dates (so most likely simulated too), or measured.
Origin = Literal["simulate", "ensemble", "record"]


@dataclass
class Coder:
    """state = (latent(value) - mean(t)) / (scale spread(t)), projected on EOFs if there are any.

    Only the `active` cells enter the state. The others are masked or constant, and come back as
    their `background`.
    """

    dims: list[str]
    attrs: dict[str, Any]
    background: np.ndarray  # (*field)
    active: np.ndarray  # flat indices
    bounds: Bounds
    mean_terms: Terms
    mean: np.ndarray  # (terms, cells)
    spread_terms: Terms
    spread: np.ndarray  # (terms, 1)
    rhythms: list[str]  # cycles that only the size of the changes shows
    scale: np.ndarray  # (cells,)
    patterns: np.ndarray  # (modes, cells); no modes means no EOFs
    explained: float = 1.0

    @classmethod
    def fit(
        cls, array: xr.DataArray, positions: np.ndarray, terms: Terms, origin: Origin
    ) -> "Coder":
        values = array.values.reshape(*array.shape[:2], -1)
        least, most = np.fmin.reduce(values, (0, 1)), np.fmax.reduce(values, (0, 1))
        if np.isnan(least).all():
            raise DynflowError(f"{array.name!r} has no values to train on: leave it out")
        active = np.flatnonzero(most > least)
        values = values[..., active].astype(float)
        bounds = Bounds()
        if len(active) and origin != "simulate":
            bounds = Bounds.fit(values, str(array.attrs.get("units", "")), origin == "record")
        latent, _ = bounds.latent(values, seed=0)
        level = np.nanmean(latent, axis=(0, 1))
        latent = latent - level
        mean_terms = terms.supported(latent, positions) if len(active) else Terms()
        mean = np.zeros((1, len(active)))
        if mean_terms.shown:
            mean = mean_terms.fit(latent, positions)
            latent = latent - mean_terms.at(positions) @ mean
        mean[0] += level
        spread_terms, spread, beats = Terms(), np.ones((1, 1)), []
        if terms.waves and len(active) == 1:
            spread_terms, spread = seasonal_spread(latent, positions, terms)
            latent = latent / np.maximum(spread_terms.at(positions) @ spread, LEAST_SPREAD)
            beats = rhythms(latent, positions, terms)
        scale = np.fmax(np.nanstd(latent, axis=(0, 1)), 1e-12 * np.abs(level) + 1e-300)
        patterns, explained = np.zeros((0, len(active))), 1.0
        if eofs.needed(np.isfinite(latent), dynamical=origin != "record"):
            if (np.isfinite(latent).mean(axis=2) >= eofs.LEAST_SEEN).sum() < 4:
                raise DynflowError(
                    f"{array.name!r} has too few steps with half of its cells observed: "
                    "select a smaller region"
                )
            scale = np.full_like(scale, np.sqrt(np.mean(scale**2)))
            patterns, explained = eofs.fit((latent / scale).reshape(-1, len(active)))
        return cls(
            dims=[str(dim) for dim in array.dims[2:]],
            attrs=plain(array.attrs),
            background=least.astype(float).reshape(array.shape[2:] or (1,)),
            active=active,
            bounds=bounds,
            mean_terms=mean_terms,
            mean=mean,
            spread_terms=spread_terms,
            spread=spread,
            rhythms=beats,
            scale=scale,
            patterns=patterns,
            explained=explained,
        )

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Coder":
        parts: dict[str, Any] = {key: Terms(**state[key]) for key in ("mean_terms", "spread_terms")}
        parts["bounds"] = Bounds(**state["bounds"])
        return cls(**state | parts)

    @property
    def size(self) -> int:
        return len(self.patterns) or len(self.active)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.background.shape if self.dims else ()

    @property
    def cycles(self) -> list[str]:
        """Which of "daily", "seasonal" and "trend" the variable shows in any way."""
        return sorted({*self.mean_terms.shown, *self.spread_terms.shown, *self.rhythms})

    def treatments(self) -> list[str]:
        words = {"seasonal": "Seasonal cycle", "daily": "Daily cycle", "trend": "Linear trend"}
        found = [words[name] for name in self.cycles] + self.bounds.treatments()
        if len(self.patterns):
            found.append(f"{self.size} EOFs with {self.explained:.1%} of the variance")
        return found if self.size else ["Constant"]

    def on_grid(self, array: xr.DataArray) -> xr.DataArray:
        """The array with its field's axes in the order of training."""
        if set(array.dims[2:]) == set(self.dims):
            array = array.transpose("sample", "time", *self.dims)
        if array.shape[2:] != self.shape:
            raise DynflowError(
                f"{array.name!r} has the shape {dict(list(array.sizes.items())[2:])} at each step, "
                f"but the model's has {dict(zip(self.dims, self.shape, strict=True))}: put it on "
                "that grid, and call an axis of cases 'sample'"
            )
        return array

    def encode(self, array: xr.DataArray, positions: np.ndarray, seed: int) -> np.ndarray:
        """(n, time, size)"""
        latent, _ = self.bounds.latent(self._cells(array), seed)
        mean, scale = self._moments(positions)
        anomalies = (latent - mean) / scale
        if not len(self.patterns):
            return anomalies
        amplitudes = eofs.amplitudes(anomalies.reshape(-1, len(self.active)), self.patterns)
        return amplitudes.reshape(*anomalies.shape[:2], -1)

    def log_jacobian(self, array: xr.DataArray, positions: np.ndarray, seed: int) -> np.ndarray:
        """(n, time). With EOFs the density is that within the space of the patterns."""
        values = self._cells(array)
        seen = np.isfinite(values)
        slopes = self.bounds.latent(values, seed)[1] - np.log(self._moments(positions)[1])
        total = np.where(seen, slopes, 0.0).sum(axis=2)
        if not len(self.patterns):
            return total
        volume = np.log(np.linalg.norm(self.patterns, axis=1)).sum()
        per_cell = total / np.maximum(seen.sum(axis=2), 1)
        return np.where(seen.mean(axis=2) >= eofs.LEAST_SEEN, self.size * per_cell - volume, 0.0)

    def decode(self, states: Tensor, positions: np.ndarray) -> Tensor:
        """(n, time, *field)"""
        if (np.abs(self.mean[0]) > 1e3 * self.scale).any() or not self.size:
            states = states.double()  # float32 would round small changes of a large value away
        if len(self.patterns):
            states = states @ states.new_tensor(self.patterns)
        mean, scale = self._moments(positions)
        values = self.bounds.values(
            torch.addcmul(states.new_tensor(mean), states, states.new_tensor(scale))
        )
        if len(self.active) < self.background.size:
            field = states.new_tensor(self.background.ravel()).expand(*states.shape[:2], -1)
            values = field.index_copy(2, torch.tensor(self.active, device=states.device), values)
        return values.reshape(*states.shape[:2], *self.shape)

    def _cells(self, array: xr.DataArray) -> np.ndarray:
        values = self.on_grid(array).values
        return np.asarray(values.reshape(*values.shape[:2], -1)[..., self.active], float)

    def _moments(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, scale = self.mean[0], self.scale
        if self.mean_terms.shown:
            mean = self.mean_terms.at(positions) @ self.mean
        if self.spread_terms.shown:
            scale = scale * np.maximum(self.spread_terms.at(positions) @ self.spread, LEAST_SPREAD)
        return mean, scale
