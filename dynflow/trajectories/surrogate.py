"""A fitted model of trajectories: sampling, probabilities, likelihood, saving and loading."""

from collections.abc import Hashable, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynflow.core.errors import DynflowError, whole_number
from dynflow.core.files import FilePath, provenance
from dynflow.core.precision import single_precision
from dynflow.core.seeding import initialising, stream
from dynflow.core.storage import nest, retrieve, store, unnest
from dynflow.guidance.events import EventLike
from dynflow.trajectories import conditioning
from dynflow.trajectories.encoding import Encoding
from dynflow.trajectories.forecaster import Architecture, Forecaster
from dynflow.trajectories.runs import Runs
from dynflow.trajectories.scenario import Scenario

MOST_VALUES = 2**30  # in one result, which is held in memory


@dataclass(eq=False, repr=False)
class Surrogate:
    """Made by `dynflow.fit` or `dynflow.load`."""

    forecasters: list[Forecaster]  # one for each member
    encoding: Encoding
    window: int
    settings: dict[str, Any]  # those of the fit
    reference_netcdf: Tensor  # the bytes of `reference`

    def __post_init__(self) -> None:
        for forecaster in self.forecasters:
            forecaster.requires_grad_(False).eval()

    def __repr__(self) -> str:
        a = self.forecasters[0].architecture
        return (
            f"<Surrogate of {', '.join(self.encoding.variables)}: window={self.window}, "
            f"context={a.context}, horizon={a.horizon}, members={len(self.forecasters)}>"
        )

    @property
    def context(self) -> int:
        return self.forecasters[0].architecture.context

    @cached_property
    def reference(self) -> xr.Dataset:
        """A bounded part of the training data, for baselines and for counting events."""
        content = self.reference_netcdf.numpy().data
        return xr.load_dataset(content, engine="netcdf4", decode_timedelta=False)

    @single_precision()
    def sample(
        self,
        n: int,
        *,
        seed: int = 0,
        length: int | None = None,
        lead: int | None = None,
        given: Any = None,
        event: EventLike | None = None,
        method: str = "auto",
        evaluations: int | None = None,
        minutes: float | None = None,
        forcing: Any = None,
        parameters: Mapping[str, float] | None = None,
        start: Any = None,
        observation_std: Mapping[str, float] | None = None,
    ) -> xr.Dataset:
        """Draw n trajectories, as a Dataset with dimensions (sample, time) in the data's units.

        Args:
            length: Steps in all, the given ones included; by default the model's window.
            lead: Steps after the last observation, in place of length.
            given: Observed values from step 0 on, NaN where unobserved. Several cases give the
                result a leading `case` dimension.
            event: An expression such as "max(x) > 17", or a callable. Every sample is in it.
            method: How to reach the event; see docs/events.md.
            evaluations: The most trajectories to compute in search of the event.
            minutes: The most time to spend in search of the event.
            forcing: The forcing series, for a model that was fitted with forcing.
            parameters: The parameters, for a model that was fitted with parameters.
            start: The time of the first step.
            observation_std: The error of the given values, by variable.
        """
        drivers = {"forcing": forcing, "parameters": parameters, "start": start}
        search: dict[str, Any] = {"method": method, "evaluations": evaluations, "minutes": minutes}
        search |= {"seed": whole_number("seed", seed, least=0), "observation_std": observation_std}
        scenarios = self._scenarios(given, length, lead, observation_std, drivers)
        values = whole_number("n", n) * sum(s.length for s in scenarios) * self.encoding.cells
        if values > MOST_VALUES:
            raise DynflowError(
                f"the result would hold {values:.2g} values, past the limit of {MOST_VALUES:.2g}: "
                "draw fewer or shorter trajectories at a time, with different seeds"
            )
        samples = conditioning.sample(scenarios, n, event=event, **search)
        asked = {"n": n, "length": length, "lead": lead, "given": given, "event": event}
        return samples.assign_attrs(self._provenance("sample", **asked, **search, **drivers))

    @single_precision()
    def probability(
        self,
        event: EventLike,
        *,
        seed: int = 0,
        length: int | None = None,
        lead: int | None = None,
        given: Any = None,
        method: str = "auto",
        evaluations: int | None = None,
        minutes: float | None = None,
        forcing: Any = None,
        parameters: Mapping[str, float] | None = None,
        start: Any = None,
        observation_std: Mapping[str, float] | None = None,
    ) -> "conditioning.Probability":
        """The model's probability of the event: `.estimate`, and the 95% interval `.low`, `.high`.

        The keys are those of `sample`. Printing the result gives a short report.
        """
        drivers = {"forcing": forcing, "parameters": parameters, "start": start}
        return conditioning.probability(
            self._scenarios(given, length, lead, observation_std, drivers),
            event,
            seed=whole_number("seed", seed, least=0),
            method=method,
            evaluations=evaluations,
            minutes=minutes,
            observation_std=observation_std,
            training=self.reference,
        )

    @torch.no_grad()
    @single_precision()
    def log_prob(self, data: Any, *, given: Any = None, seed: int = 0) -> xr.DataArray:
        """The log density of each trajectory, in nats and the data's own units.

        Steps with a missing value are left out, as are the context after them and the steps past
        the last whole block. With `given`, the leading steps of the data, only
        the later ones are scored. The coordinate `steps` counts the steps that were, and
        `standard_error` is that of the estimated trace, zero up to 16 values a block.
        """
        record = self.encoding.read(data)
        if absent := [name for name in self.encoding.variables if name not in record]:
            raise DynflowError(f"the data lack {', '.join(absent)}: a likelihood needs them all")
        runs = Runs(self.encoding.encode(record), self.encoding.conditions(record))
        first = 0 if given is None else _leading_steps(record, self.encoding.read(given))
        starts = self.forecasters[0].scored(runs, first)
        horizon = self.forecasters[0].architecture.horizon
        if not starts.any():
            raise DynflowError(
                f"nothing to score: give runs with {self.context + horizon} steps in a row"
                + ("" if self.context else " from step 0, and leave given out")
            )
        scored = torch.stack([starts.roll(step, 1) for step in range(horizon)]).any(0)
        members = [member.log_prob(runs, starts, stream(seed)) for member in self.forecasters]
        values, errors = map(torch.stack, zip(*members, strict=True))
        units = self.encoding.log_jacobian(record).where(scored, 0).double().sum(1)
        value = values.logsumexp(0) - np.log(len(members)) + units
        return xr.DataArray(
            value.where(scored.any(1), np.nan).numpy(),
            dims="sample",
            coords={
                **{name: c for name, c in record.coords.items() if c.dims == ("sample",)},
                "standard_error": ("sample", (values.softmax(0) * errors).sum(0).numpy()),
                "steps": ("sample", scored.sum(1).numpy()),
            },
            name="log_prob",
            attrs={"long_name": "log density in the data's units", "units": "nat"}
            | self._provenance("likelihood", seed=seed, data=data, given=given),
        )

    def save(self, path: FilePath) -> None:
        """Write the model file. It includes `reference`, so sharing it shares those data."""
        encoding, tensors = self.encoding.state()
        tensors = nest("encoding", tensors) | {"reference": self.reference_netcdf}
        for member, forecaster in enumerate(self.forecasters):
            tensors |= nest(f"member.{member}", forecaster.state_dict())
        header = {"architecture": asdict(self.forecasters[0].architecture), "encoding": encoding}
        store(path, "trajectory model", header | {"settings": self.settings}, tensors)

    def _scenarios(
        self,
        given: Any,
        length: int | None,
        lead: int | None,
        observation_std: Mapping[str, float] | None,
        drivers: dict[str, Any],
    ) -> list[Scenario]:
        cases: list[xr.Dataset | None] = [None]
        if given is not None:
            record = self.encoding.read(given)
            cases = [record.isel(sample=[case]) for case in range(record.sizes["sample"])]
        keys = {"window": self.window, "length": length, "lead": lead, **drivers}
        exact = not any((observation_std or {}).values())
        return [
            Scenario.of(self.forecasters, self.encoding, case, exact=exact, **keys)
            for case in cases
        ]

    def _provenance(self, verb: str, seed: int, **keys: Any) -> dict[str, Any]:
        asked = {name: _label(value) for name, value in keys.items() if value is not None}
        return provenance(verb, seed, **asked, fit=self.settings)


@single_precision()
def load(path: FilePath) -> Surrogate:
    """Open a model file. No code in it is ever run."""
    header, tensors = retrieve(path, "trajectory model")
    try:
        architecture, settings = Architecture.from_json(header["architecture"]), header["settings"]
        forecasters = []
        for member in range(settings["members"]):
            with initialising(stream(0)):
                forecasters.append(Forecaster(architecture))
            forecasters[-1].load_state_dict(unnest(f"member.{member}", tensors))
        encoding = Encoding.from_state(header["encoding"], unnest("encoding", tensors))
        return Surrogate(forecasters, encoding, settings["window"], settings, tensors["reference"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise DynflowError(f"{path} is damaged: restore it, or fit the model again") from error


def _leading_steps(record: xr.Dataset, given: xr.Dataset) -> int:
    """The steps up to the last one given, which the data must repeat: each case in turn."""
    seen = [v.notnull().any([d for d in v.dims if d != "time"]) for v in given.data_vars.values()]
    steps = int(np.any(seen, axis=0).cumsum().argmax()) + 1
    repeats, spare = divmod(record.sizes["sample"], given.sizes["sample"])

    def repeated(name: Hashable) -> bool:
        known = given[name].values[:, :steps].repeat(repeats, axis=0)
        return (np.isclose(record[name].values[:, :steps], known, atol=0) | np.isnan(known)).all()

    if spare or steps >= record.sizes["time"] or not all(map(repeated, given.data_vars)):
        raise DynflowError(
            "the data must begin with the given steps and go on past them, as samples do: "
            "pass whole trajectories, and their first steps as given"
        )
    return steps


def _label(value: Any) -> Any:
    """Data and functions are recorded by their kind, everything else as it is."""
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    is_data = isinstance(value, xr.Dataset) or len(getattr(value, "shape", ())) > 0
    return f"<{type(value).__name__}>" if is_data else value
