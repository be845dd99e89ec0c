"""Laying trajectories out as a Dataset, and streaming them to a netCDF file."""

import math
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from dynflow.core.errors import DynflowError
from dynflow.core.files import FilePath, replacing


@dataclass(frozen=True)
class Layout:
    """The variables lie one after another in a flat array, each as (sample, time, *field)."""

    shapes: dict[str, tuple[int, ...]]
    times: np.ndarray
    varied: dict[str, np.ndarray]
    attrs: Mapping[str, Mapping[str, Any]]

    def allocate(self, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The `values`, `offsets` and `strides` of a `Batch` of n trajectories."""
        sizes = np.array([math.prod(shape) for shape in self.shapes.values()])
        before = np.repeat(np.cumsum(sizes) - sizes, sizes)
        offsets = before * n * len(self.times) + np.arange(sizes.sum()) - before
        return np.empty(n * len(self.times) * sizes.sum()), offsets, np.repeat(sizes, sizes)

    def field_dims(self, name: str) -> list[str]:
        """Fields of one shape share their dimensions, which are named after the first of them."""
        shape = self.shapes[name]
        first = next(other for other in self.shapes if self.shapes[other] == shape)
        return [f"{first}_index{axis if len(shape) > 1 else ''}" for axis in range(len(shape))]

    def dataset(self, values: np.ndarray, failed: np.ndarray, first: int) -> xr.Dataset:
        n, variables = len(failed), {}
        for name, shape in self.shapes.items():
            whole = (n, len(self.times), *shape)
            own, values = np.split(values, [math.prod(whole)])
            variables[name] = (["sample", "time", *self.field_dims(name)], own.reshape(whole))
        coords = {name: ("sample", x[first : first + n]) for name, x in self.varied.items()}
        data = xr.Dataset(variables, {"time": self.times, "failed": ("sample", failed), **coords})
        for name in self.attrs.keys() & data.variables.keys():
            data.variables[name].attrs.update(self.attrs[name])
        return data


def check_room(needed: int, file: Path | None) -> None:
    """Refuse trajectories that cannot fit, before any work is done."""
    if file is not None:
        room, where, remedy = shutil.disk_usage(file.parent).free, "free on the disk", ""
    elif hasattr(os, "sysconf"):
        room = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        where, remedy = "of memory", ", or stream them to a file with out="
    else:
        return
    if needed > room:
        raise DynflowError(
            f"the trajectories need {needed / 1e9:,.1f} GB, and there are {room / 1e9:,.1f} GB "
            f"{where}: lower n or length{remedy}"
        )


def write_chunks(chunks: Iterable[xr.Dataset], n: int, path: FilePath) -> None:
    """Write consecutive samples, n in all. The file takes the attributes of the last chunk."""
    import netCDF4

    with replacing(path) as draft, netCDF4.Dataset(draft, "w") as file:
        file.set_fill_off()
        first = 0
        for chunk in chunks:
            if first == 0:
                declare(file, chunk, n)
            last = first + chunk.sizes["sample"]
            for name, variable in chunk.variables.items():
                if "sample" in variable.dims:
                    file[str(name)][first:last] = variable.values
            first = last
        file.setncatts(chunk.attrs)


def declare(file: Any, chunk: xr.Dataset, n: int) -> None:
    for dim, length in chunk.sizes.items():
        file.createDimension(dim, n if dim == "sample" else length)
    for name, variable in chunk.variables.items():
        stored = file.createVariable(name, "i1" if name == "failed" else "f8", variable.dims)
        stored.setncatts(variable.attrs)
        if name in chunk.data_vars:
            stored.coordinates = " ".join(str(key) for key in chunk.coords if key != "time")
    file["failed"].setncattr("dtype", "bool")  # xarray's mark for booleans
    file["time"][:] = chunk.time.values
