"""The one file format, for models and checkpoints: safetensors with a JSON header.

Neither part can hold code, so opening a file never runs any.
"""

import json
from collections.abc import Mapping
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from dynflow.core.errors import DynflowError
from dynflow.core.files import FilePath, readable, replacing

FORMAT_VERSION = 1


def store(path: FilePath, kind: str, header: dict[str, Any], tensors: Mapping[str, Tensor]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, "kind": kind} | header)
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    with replacing(path) as draft:
        draft.write_bytes(save(copies, {"dynflow": text}))


def retrieve(path: FilePath, kind: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(readable(path), framework="pt") as file:
            header = json.loads(file.metadata()["dynflow"])
            version, found = int(header["format_version"]), header["kind"]
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise DynflowError(
            f"{path} is not a dynflow {kind}, or is damaged: give a file that fit wrote"
        ) from error
    if version > FORMAT_VERSION:
        raise DynflowError(f"{path} has format version {version}: upgrade dynflow to open it")
    if found != kind:
        raise DynflowError(f"{path} holds a {found}: give a {kind}")
    return header, tensors


def nest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}."
    return {name[len(start) :]: t for name, t in tensors.items() if name.startswith(start)}
