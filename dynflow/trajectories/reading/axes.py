"""Telling which axis of a bare array is time, and which count runs."""

import warnings

import numpy as np

from dynflow.core.errors import DynflowError
from dynflow.trajectories.reading.request import Request

FEW = 16  # an axis up to this long may list variables
RELATED = 0.25  # the correlation of neighbours that independent runs do not reach


def roles(
    name: str, pieces: list[np.ndarray], length: int | None, request: Request, alike: bool
) -> list[str]:
    """For each axis "sample", "time" or "variable", which includes the axes of a field.

    The convention is (time,), (time, variable) or (sample, time, variable). Other orders are told
    by neighbours being alike along time but not across runs. What stays unclear is refused.
    `length` is that of the time array, and `alike` says that other arrays have the same shape.
    """
    array = pieces[0]
    if array.ndim <= 1:
        return ["time"]
    if request.lenient and request.axes:
        for axes in (request.axes, [axis for axis in request.axes if axis != "sample"]):
            if len(axes) == array.ndim:
                return axes
    time = _numbers("time", request.time, array, request.lenient)
    samples = _numbers("samples", request.samples, array, request.lenient)
    related = [_is_related(array, axis) for axis in range(array.ndim)]
    free = [axis for axis in range(array.ndim) if axis not in (samples or [])]
    ragged = [axis for axis in free if len({piece.shape[axis : axis + 1] for piece in pieces}) > 1]
    matching = [axis for axis in free if array.shape[axis] == length]
    candidates = time or ragged or matching or free
    axis = candidates[0] if len(candidates) == 1 else _time_axis(array.shape, candidates, related)
    if axis is not None and samples is None:
        samples = [] if len(pieces) > 1 else _sample_axes(array.shape, axis, related, alike)
    if axis is None or samples is None or axis in samples:
        raise DynflowError(
            f"cannot tell the axes of {name!r}, of shape {array.shape}: number them from 0, like "
            "time=1 samples=[0] for an ensemble, or time=0 samples=[] for one run"
        )
    return [
        "time" if k == axis else "sample" if k in samples else "variable" for k in range(array.ndim)
    ]


def _numbers(
    key: str, asked: list[str] | None, array: np.ndarray, lenient: bool
) -> list[int] | None:
    if asked is None or lenient:
        return None
    if not set(asked) <= {str(k) for k in range(-array.ndim, array.ndim)}:
        raise DynflowError(
            f"{key}={','.join(asked)} is no axis of this array: choose from 0 to {array.ndim - 1}"
        )
    return [int(number) % array.ndim for number in asked]


def _is_related(array: np.ndarray, axis: int) -> bool:
    most = round(1e6 ** (1 / array.ndim))
    corner = array[(slice(most),) * array.ndim].astype(float)
    corner[~(np.abs(corner) < 1e30)] = np.nan
    with warnings.catch_warnings(action="ignore"):  # of masked cells and axes of length one
        change = np.nanmean(np.diff(corner, axis=axis) ** 2)
        return bool(abs(1 - change / (2 * np.nanmean(np.nanvar(corner, axis, ddof=1)))) > RELATED)


def _time_axis(shape: tuple[int, ...], candidates: list[int], related: list[bool]) -> int | None:
    if shape[-1] <= FEW:
        candidates = [axis for axis in candidates if axis != len(shape) - 1]
    elif len(shape) == 2 and shape[0] <= FEW:
        return 1
    smooth = [axis for axis in candidates if related[axis]]
    if len(candidates) == 1 or (len(smooth) == 1 and shape[smooth[0]] > FEW):
        return (smooth or candidates)[0]
    if len(shape) > 2 and 1 in candidates:
        listed = len(shape) == 3 and shape[2] <= FEW
        if listed and (shape[1] > FEW or not related[0] or shape[0] <= FEW):
            return 1
        if smooth[:1] == [1] and shape[1] > FEW:
            return 1
    return None


def _sample_axes(
    shape: tuple[int, ...], time: int, related: list[bool], alike: bool
) -> list[int] | None:
    others = [axis for axis in range(len(shape)) if axis != time]
    if len(shape) == 2:
        if time == 1 and (alike or (shape[0] > FEW and not related[0])):
            return [0]
        return [] if shape[others[0]] <= FEW else None
    if time == 1 or (not related[others[0]] and len(shape) == 3 and shape[others[1]] <= FEW):
        return others[:1]
    return [] if all(related[axis] for axis in others) and shape[-1] > 4 else None
