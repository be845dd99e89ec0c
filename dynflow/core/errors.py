"""Mistakes that a user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral, Real


class DynflowError(ValueError):
    """A user's mistake. The message is one line that names the cause and the remedy."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> DynflowError:
    """The error for a name that is not among the choices, with the nearest one suggested."""
    names = list(choices)
    by_lower_case = {choice.lower(): choice for choice in names}
    nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
    hint = f"did you mean {by_lower_case[nearest[0]]!r}? Choose" if nearest else "choose"
    listed = ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")
    return DynflowError(f"unknown {kind} {name!r}: {hint} from {listed}")


def whole_number(name: str, value: object, least: int = 1) -> int:
    """Return the setting as an int, or refuse it."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise DynflowError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def positive_number(name: str, value: object) -> float:
    """Return the setting as a finite float above zero, or refuse it."""
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < float("inf"):
        return float(value)
    raise DynflowError(f"{name} must be a number above zero, not {value!r}")
