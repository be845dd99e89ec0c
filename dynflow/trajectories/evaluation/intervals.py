"""Confidence intervals for means over a series of dependent cases."""

import numpy as np
from scipy import stats
from scipy.ndimage import uniform_filter1d

BOUNDS = ["estimate", "low", "high"]


def block_length(places: np.ndarray, span: int) -> int:
    """Cases per block: twice as many as overlap in time, where that leaves four blocks, and at
    least the cube root of their number. Blocks of one overlap would cover 90%, not 95%.

    `places` holds the sorted (run, time) at which each case of `span` steps begins.
    """
    position = places[:, 0] * (places[:, 1].max() + span) + places[:, 1]
    count = len(places)
    overlap = np.median(np.searchsorted(position, position + span) - np.arange(count))
    runs = len(np.unique(places[:, 0]))
    whole_run = count / runs if runs >= 10 else 1  # slow swings tie a run's cases together
    return int(max(overlap, min(2 * overlap, count / 4), count ** (1 / 3), whole_run))


def ratio_terms(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """One term per case, whose mean is the ratio of the two means and varies as that ratio does.

    Cases stay paired, so what makes a case hard for both sides cancels.
    """
    mean = denominators.mean(0)
    mean = np.where(mean > 0, mean, np.inf)
    ratio = numerators.mean(0) / mean
    return ratio + (numerators - ratio * denominators) / mean


def interval(
    cases: np.ndarray, block: int, comparisons: int = 1, least_error: np.ndarray | float = 0
) -> np.ndarray:
    """The mean over the first axis and its 95% interval, stacked along a new first axis.

    The variance is that of the circular block bootstrap, which for a mean needs no resampling: it
    is the variance of the block means over their number, k. Student's t with k - 1 degrees of
    freedom allows for there being few blocks, and with fewer than two the bounds are infinite.
    `comparisons` intervals hold together (Bonferroni).
    """
    mean, blocks = cases.mean(0), len(cases) / block
    half_width = np.full_like(mean, np.inf)
    if blocks >= 2:
        block_means = uniform_filter1d(cases, block, axis=0, mode="wrap")
        error = np.maximum(np.sqrt(block_means.var(0) / (blocks - 1)), least_error)
        half_width = error * stats.t.isf(0.025 / max(comparisons, 1), blocks - 1)
    return np.stack([mean, mean - half_width, mean + half_width])
