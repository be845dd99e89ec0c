"""Writing results so that a failure never harms an existing file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from dynflow.core.errors import DynflowError

if TYPE_CHECKING:
    import xarray as xr

FilePath = str | os.PathLike[str]


def readable(path: FilePath) -> Path:
    """Return the path of an input, or say that it is missing."""
    found = Path(path).expanduser()
    if not found.exists():
        raise DynflowError(f"{found} does not exist: check the path")
    return found


def writable(path: FilePath) -> Path:
    """Return the path of an output file, or refuse it before any long work is done."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise DynflowError(f"{path} is a folder: give the name of a file to write")
    if not target.parent.is_dir():
        raise DynflowError(f"the folder {target.parent} does not exist: create it first")
    if not os.access(target.parent, os.W_OK):
        raise DynflowError(f"the folder {target.parent} is read-only: write somewhere else")
    return target


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path to write, which takes the place of `path` only on success."""
    target = writable(path)
    with TemporaryDirectory(dir=target.parent, prefix=".dynflow-") as folder:
        draft = Path(folder, target.name)
        yield draft
        draft.replace(target)


def provenance(verb: str, seed: int | None, **settings: Any) -> dict[str, Any]:
    """Global attributes that record how a Dataset was made. netCDF holds no dicts, hence JSON."""
    attrs: dict[str, Any] = {
        "Conventions": "CF-1.11",
        "source": f"dynflow {verb}",
        "dynflow_version": version("dynflow"),
        "settings": json.dumps(settings, default=str),
    }
    return attrs if seed is None else attrs | {"seed": seed}


def write_netcdf(data: "xr.Dataset", path: FilePath) -> None:
    with replacing(path) as draft:
        data.to_netcdf(draft, engine="netcdf4")
