"""Fill values that a file did not declare."""

from typing import Any

import numpy as np

HUGE = 1e30
CUSTOMARY = [-9.99, -99.0, -99.9, -99.99, -999.0, -999.9, -999.99, -9999.0, -9999.9, -9999.99]
CUSTOMARY += [-99999.0, -999999.0, -32767.0, -32768.0, -2147483647.0, -1e10, -1e20]
FILLS = np.array([*CUSTOMARY, *(-fill for fill in CUSTOMARY), 65535.0])


def without_fills(values: np.ndarray, attrs: dict[Any, Any]) -> tuple[np.ndarray, list[float]]:
    """Floats with NaN for every fill value, and the undeclared fills that were found.

    A customary fill such as -999 counts only if it lies far outside all the other values, so a
    pressure of 999 hPa stays.
    """
    values = values if values.dtype in (np.float32, np.float64) else values.astype(float)
    for key in ("_FillValue", "missing_value"):
        if key in attrs and np.asarray(attrs[key]).dtype.kind in "iuf":
            values = np.where(np.isin(values, np.asarray(attrs[key], values.dtype)), np.nan, values)
    found: list[float] = []
    while fills := _outlying_fills(values):
        found += fills
        values = np.where(np.isin(values, fills), np.nan, values)
    return values, found


def _outlying_fills(values: np.ndarray) -> list[float]:
    for extreme in (np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)):
        if np.isinf(extreme):
            return [float(extreme)]
        if abs(extreme) < HUGE and not np.isclose(extreme, FILLS, rtol=1e-6, atol=0).any():
            continue
        others = values[np.isfinite(values) & (values != extreme)].astype(float)
        if abs(extreme) >= HUGE:
            # Masses in kilograms can be this large, but then their neighbours are too.
            ordinary = others[np.abs(others) < HUGE]
            if not ordinary.size or np.abs(ordinary).max() < 1e-6 * abs(extreme):
                huge = np.unique(values[np.abs(values) >= HUGE])
                if len(huge) <= 4:
                    return huge.tolist()
        elif others.size > 2:
            ordinary = others[~np.isin(others.astype("float32"), FILLS.astype("float32"))]
            if ordinary.size > 2 and _stands_apart(float(extreme), ordinary):
                return [float(extreme)]
    return []


def _stands_apart(fill: float, others: np.ndarray) -> bool:
    low, high = others.min(), others.max()
    if fill < 0 <= low and len(others) >= 20:
        return True
    return bool(max(low - fill, fill - high) > max((high - low) / 2, abs(fill) / 4))
