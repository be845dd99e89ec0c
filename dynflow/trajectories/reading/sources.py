"""Opening a source, whatever its format."""

import csv
import glob
import gzip
import os
import re
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.core.files import readable
from dynflow.trajectories.reading import text
from dynflow.trajectories.reading.arrays import UNNAMED, from_arrays
from dynflow.trajectories.reading.canonical import canonical
from dynflow.trajectories.reading.joining import join
from dynflow.trajectories.reading.request import Request
from dynflow.trajectories.reading.tables import from_pandas, from_table

NETCDF = (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
ZARR = ("zarr.json", ".zgroup")
CONVERT_FIRST = (
    ".xls",
    ".xlsx",
    ".ods",
    ".parquet",
    ".json",
    ".pkl",
    ".pt",
    ".grib",
    ".grb",
    ".zip",
)


def load(source: Any, request: Request) -> xr.Dataset:
    """The canonical Dataset of anything that `read` accepts."""
    if isinstance(source, str | os.PathLike):
        source = _matches(source)
    if isinstance(source, list | tuple) and source:
        if all(isinstance(part, str | os.PathLike) for part in source):
            paths = [path for part in source for path in _matches(part)]
            return join([partial(_open, path) for path in paths], request)
        if all(isinstance(part, xr.Dataset | xr.DataArray | pd.DataFrame) for part in source):
            return join([partial(load, part) for part in source], request)
    if isinstance(source, xr.DataArray):
        if source.dims == tuple(f"dim_{k}" for k in range(source.ndim)) and not source.coords:
            return from_arrays({str(source.name or UNNAMED): source.values}, request)
        taken = UNNAMED in {*source.dims, *source.coords}
        source = source.to_dataset(name=source.name or ("value" if taken else UNNAMED))
    if isinstance(source, xr.Dataset):
        return canonical(source, request)
    if isinstance(source, np.ndarray) and source.dtype.names:
        source = pd.DataFrame(source.ravel())
    if isinstance(source, pd.DataFrame | pd.Series):
        return from_pandas(source, request)
    if isinstance(source, Mapping):
        return from_arrays(source, request)
    if isinstance(source, list | tuple) or hasattr(source, "shape"):
        return from_arrays({UNNAMED: source}, request)
    raise DynflowError(
        f"cannot read data of type {type(source).__name__}: give a path, a Dataset, a DataFrame "
        "or an array"
    )


def _matches(pattern: str | os.PathLike[str]) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.exists() or not re.search(r"[*?\[]", str(path)):
        return [readable(path)]

    def natural(name: str) -> list[str]:
        return [part.zfill(20) for part in re.split(r"(\d+)", name)]

    if not (found := sorted(glob.glob(str(path), recursive=True), key=natural)):
        raise DynflowError(f"no file matches {pattern}: check the pattern")
    return [Path(name) for name in found]


def _open(path: Path, request: Request) -> xr.Dataset:
    try:
        return _load_file(path, request)
    except DynflowError as error:
        raise type(error)(f"{path.name}: {error}") from None
    except (OSError, ValueError, EOFError, BadZipFile, csv.Error, zlib.error) as error:
        cause = " ".join(str(error).split())[:200]
        raise DynflowError(f"cannot read {path} ({cause}): check that the file is whole") from error


def _load_file(path: Path, request: Request) -> xr.Dataset:
    suffix = path.suffix.lower()
    if path.is_dir():
        if not any((path / marker).exists() for marker in ZARR):
            raise DynflowError(f"this is a folder: name a file, or a pattern like {path / '*.nc'}")
        with xr.open_zarr(path, chunks=None, consolidated=False, decode_times=False) as data:
            # A store lists its arrays in no fixed order, which would change the fit.
            return canonical(data[sorted(map(str, data.variables))], request)
    if suffix == ".mat":
        return from_arrays(_matlab(path), request)
    if suffix in (".npy", ".npz"):
        with path.open("rb") as file:
            contents = np.load(file, allow_pickle=False)
            arrays = dict(contents) if isinstance(contents, Mapping) else {"arr_0": contents}
        return load(arrays["arr_0"] if list(arrays) == ["arr_0"] else arrays, request)
    if suffix in CONVERT_FIRST:
        raise DynflowError(f"cannot read {suffix} files: save the data as CSV or netCDF")
    with path.open("rb") as file:
        is_netcdf = file.read(4) in NETCDF
    if is_netcdf or suffix in (".nc", ".nc4", ".cdf"):
        with xr.open_dataset(path, engine="netcdf4", decode_times=False) as data:
            return canonical(data, request)
    opener: Any = gzip.open if suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        return from_table(text.parse(file.read()), request)


def _matlab(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat

    try:
        contents = loadmat(path, simplify_cells=True)
    except (NotImplementedError, MatReadError, IndexError, TypeError) as error:
        raise DynflowError(
            "cannot read this MATLAB file: save it again with the -v7 option"
        ) from error
    return {name: value for name, value in contents.items() if not name.startswith("__")}
