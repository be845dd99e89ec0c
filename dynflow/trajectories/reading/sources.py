"""Opening a source, whatever its format, as a Dataset."""

from typing import Any

import pandas as pd
import xarray as xr

from dynflow.core.files import readable
from dynflow.trajectories.reading.request import Request


def load(source: Any, request: Request) -> xr.Dataset:
    if isinstance(source, xr.Dataset):
        return source
    path = readable(source)
    if path.suffix == ".csv":
        return pd.read_csv(path, index_col=0, parse_dates=True).to_xarray()
    return xr.load_dataset(path, decode_timedelta=False)
