"""Empirical orthogonal functions: a large field as a few amplitudes."""

import numpy as np
import torch

EXPLAINED = 0.995
MOST_MODES = 128
MOST_STEPS = 2000
STEPS_PER_MODE = 4
LEAST_SEEN = 0.5  # of the cells, for a step to count as observed


def needed(seen: np.ndarray, dynamical: bool) -> bool:
    """Whether a field, observed where `seen` (n, time, cells), cannot be learned cell by cell.

    Every cell of a simulation matters to its dynamics, so that is cut only as a last resort.
    """
    cells, steps = seen.shape[2], int(seen.any(axis=2).sum())
    if cells > 4 and seen.all(axis=2).sum() < steps / 2:
        return True
    return cells > 1024 if dynamical else cells > 256 or (cells > 16 and steps < 20 * cells)


def fit(anomalies: np.ndarray) -> tuple[np.ndarray, float]:
    """Orthogonal patterns (modes, cells) of (steps, cells), and their share of the variance.

    The first amplitude has unit variance. Weaker modes keep smaller ones, so that a ridge
    regression trusts them less.
    """
    anomalies = anomalies[np.isfinite(anomalies).mean(axis=1) >= LEAST_SEEN]
    anomalies = anomalies[:: -(-len(anomalies) // MOST_STEPS)]
    seen = np.isfinite(anomalies)
    filled = np.where(seen, anomalies, 0.0)
    most = int(np.clip(len(filled) // STEPS_PER_MODE, 1, MOST_MODES))
    for _ in range(1 if seen.all() else 5):  # gaps follow the patterns, so as not to bend them
        wide = filled.shape[1] > len(filled)
        gram = torch.from_numpy(filled @ filled.T if wide else filled.T @ filled)
        powers, vectors = (part.numpy()[..., ::-1] for part in torch.linalg.eigh(gram))
        modes = min(most, int(np.searchsorted(np.cumsum(powers), EXPLAINED * powers.sum())) + 1)
        leading = vectors[:, :modes].T
        patterns = leading @ filled if wide else leading * np.sqrt(powers[:modes, None])
        patterns = patterns / np.sqrt(len(filled))
        filled = np.where(seen, anomalies, amplitudes(filled, patterns) @ patterns)
    sizes = np.linalg.norm(patterns, axis=1, keepdims=True)
    return patterns * np.sqrt(sizes[0] / sizes), float(powers[:modes].sum() / powers.sum())


def amplitudes(anomalies: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Least squares on the observed cells of (steps, cells); NaN if under half are observed."""
    seen = np.isfinite(anomalies)
    products = np.where(seen, anomalies, 0.0) @ patterns.T
    powers = (patterns**2).sum(axis=1)
    found = products / powers
    share = seen.mean(axis=1)
    ridge = 1e-3 * powers.min() * np.eye(len(patterns))  # for a pattern that lies in the gap
    for step in np.flatnonzero((share >= LEAST_SEEN) & (share < 1)):
        visible = patterns[:, seen[step]]
        found[step] = np.linalg.solve(visible @ visible.T + ridge, products[step])
    found[share < LEAST_SEEN] = np.nan
    return found
