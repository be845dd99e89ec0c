"""Batches whose first axis counts independent rows."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor

# A piece this size stays in a CPU's cache through a small network.
ROWS_AT_ONCE = 4096
VALUES_AT_ONCE = 2**17


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Reshape (batch,) so that it broadcasts against (batch, ...)."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def row_sum(values: Tensor) -> Tensor:
    """(batch, ...) -> (batch,)."""
    return values.reshape(len(values), -1).sum(1)


def take(cond: Any, rows: Tensor | slice) -> Any:
    """Those rows of a condition: a tensor, or tuples, lists and dicts of tensors, batch first."""
    if isinstance(cond, Tensor) and cond.ndim:
        return cond[rows]
    if isinstance(cond, dict):
        return {name: take(part, rows) for name, part in cond.items()}
    if isinstance(cond, tuple | list):
        return getattr(cond, "_make", type(cond))(take(part, rows) for part in cond)
    return cond


def pieces(rows: int, values_per_row: int) -> Iterator[slice]:
    """Slices that cover the rows, each small enough that memory stays bounded."""
    size = max(1, min(ROWS_AT_ONCE, VALUES_AT_ONCE // values_per_row))
    return (slice(first, min(first + size, rows)) for first in range(0, rows, size))
