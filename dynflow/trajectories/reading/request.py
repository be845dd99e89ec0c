"""What the user said about a source, and what its names suggest."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dynflow.core.errors import DynflowError, unknown

TIME = re.compile(
    r"(valid_?|date_?|decimal_?|unix_?)?(t|time|date|timestamp|year|yr|yy|yyyy|month|week|day|hour|minute"
    r"|second|sec|elapsed|step|timestep|lead|frame|period|epoch|datum|zeit|fecha|temps)s?"
    r"(_(s|ms|sec|min|h|d|days?|utc|gmt|local|counter|stamp|step|index|time))?"
)
RUN = re.compile(
    r"(ensemble_?)?(sample|member|ensemble|ens|reali[sz]ation|run|traj|trajectory|replicate|replica"
    r"|rep|trial|case|draw|chain|sim|simulation|episode|batch|init|subject|id)s?"
    r"(_?(id|no|nr|number|index|name))?"
)


class NothingWanted(DynflowError):
    """A source holds none of the variables asked for."""


@dataclass(frozen=True)
class Request:
    """The arguments of `read`."""

    variables: list[str] | None = None
    time: list[str] | None = None
    samples: list[str] | None = None
    keep: list[str] = field(default_factory=list)
    lenient: bool = False  # for a fitted model: names that the source lacks are passed over
    partial: bool = False  # one of several files, which may lack some variables
    axes: list[str] = field(default_factory=list)  # the roles of a training array's axes

    def among(self, kind: str, asked: list[str] | None, choices: Iterable[Any]) -> list[str] | None:
        """The names asked for, checked against the choices; None leaves the choice to us."""
        if asked is None:
            return None
        known = [str(choice) for choice in choices]
        absent = [name for name in asked if name not in known]
        elsewhere = self.partial and kind in ("variable", "forcing or parameter")
        if absent and not (self.lenient or elsewhere):
            raise unknown(kind, absent[0], known)
        found = [name for name in asked if name in known]
        if absent and not found and kind == "variable":
            raise NothingWanted(str(unknown(kind, absent[0], known)))
        return None if absent and not found else found

    def wants(self, name: str) -> bool:
        return name in (self.variables or []) or name in self.keep


def names(given: Any) -> list[str] | None:
    if given is None:
        return None
    several = [given] if isinstance(given, str) or not isinstance(given, Iterable) else given
    return list(dict.fromkeys(str(n) if isinstance(n, int) else safe_name(n) for n in several))


def safe_name(name: object) -> str:
    """A name that netCDF can hold: no slash or control character, and no symbol in front."""
    name = " ".join(re.sub(r"[\x00-\x1f]", " ", str(name)).split()).replace("/", "_per_")
    return re.sub(r"^(?!-\d+$)(?=[^\w\x80-\U0010ffff])", "_", name)


def word(name: object) -> str:
    """A name without its case, spacing or bracketed unit."""
    return re.sub(r"[\W_]+", "_", re.split(r"[(\[]", str(name))[0].lower()).strip("_")


def is_time(name: object) -> bool:
    return TIME.fullmatch(word(name)) is not None


def is_run(name: object) -> bool:
    return RUN.fullmatch(word(name)) is not None
