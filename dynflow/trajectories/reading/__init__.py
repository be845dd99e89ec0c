"""Reading trajectories, as they come, into one canonical form."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import xarray as xr

from dynflow.trajectories.reading.request import Request, names
from dynflow.trajectories.reading.sources import load
from dynflow.trajectories.reading.summary import describe

__all__ = ["describe", "read", "read_like"]

Names = str | int | Sequence[str | int] | None


def read(
    source: Any,
    *,
    variables: Names = None,
    time: Names = None,
    samples: Names = None,
    keep: Names = (),
) -> xr.Dataset:
    """Read a path, a pattern, an xarray or pandas object, an array or a tensor.

    The data variables of the result are the state, each with dimensions (sample, time, *field).
    Time is evenly spaced; gaps and padding are NaN. The forcing series and per-run parameters named
    in `keep` become coordinates. Runs that begin at different times are lined up at their starts,
    and `run_offset` says how many steps later than `time` each really lies.
    """
    request = Request(names(variables), names(time), names(samples), names(keep) or [])
    data = load(source, request)
    request = replace(request, axes=data.attrs.pop("axes", "").split())
    return data.assign_attrs(read_with=json.dumps(asdict(request)))


def read_like(
    source: Any, read_with: str, variables: Sequence[str], keep: Sequence[str] = ()
) -> xr.Dataset:
    """Read more data for a fitted model. Its names apply wherever the source has them."""
    first = Request(**json.loads(read_with))
    request = replace(first, variables=list(variables), keep=list(keep), lenient=True)
    return load(source, request)
