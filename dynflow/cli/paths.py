"""Checks on a command's files, made before any long work."""

from glob import glob
from pathlib import Path
from typing import Any

from dynflow.cli.verbs import VERBS, Kind
from dynflow.core.errors import DynflowError
from dynflow.core.files import readable, writable

# A name with one of these endings promises a format that no verb writes.
_OTHER_FORMATS = {".csv", ".json", ".mat", ".npy", ".npz", ".pdf", ".png", ".py", ".txt", ".zarr"}


def check_paths(verb: str, settings: dict[str, Any]) -> None:
    """Refuse a missing input, and an `out` that cannot be written or would replace an input."""
    keys = VERBS[verb].keys
    inputs = {key: _matches(settings[key]) for key in settings if keys[key].kind is Kind.INPUT}
    if "out" not in settings:
        return
    out = writable(settings["out"])
    # An input that is a folder, such as a Zarr store, owns everything in it.
    places = [place for place in (out, *out.parents) if place.exists()]
    for key, files in inputs.items():
        if any(file.samefile(place) for file in files for place in places):
            raise DynflowError(f"out={settings['out']} would overwrite the {key}: name a new file")
    if out.suffix.lower() in _OTHER_FORMATS:
        raise DynflowError(f"{verb} does not write {out.suffix} files: out is {keys['out'].help}")


def _matches(path: str) -> list[Path]:
    literal = Path(path).expanduser()
    by_pattern = [] if literal.exists() else glob(str(literal))
    return [readable(match) for match in by_pattern or [path]]
