"""Generative surrogates of stochastic dynamical systems, by flow and divergence matching."""

from importlib import import_module
from typing import Any

# Imported on first use, so that `import dynflow` and `simulate` never pay for torch.
_HOMES = {
    "DynflowError": "core.errors",
    "FDMLoss": "core.loss",
    "OTPath": "core.paths",
    "VEPath": "core.paths",
    "VPPath": "core.paths",
    "System": "systems",
    "simulate": "systems",
    "Surrogate": "trajectories.surrogate",
    "evaluate": "trajectories.evaluation",
    "fit": "trajectories.fitting",
    "load": "trajectories.surrogate",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("dynflow")
    if name not in _HOMES:
        raise AttributeError(f"module 'dynflow' has no attribute {name!r}")
    return getattr(import_module(f"dynflow.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
