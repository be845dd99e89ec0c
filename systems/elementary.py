"""Elementary functions without branches or calls, so that they run in SIMD lanes.

Each reduces its argument to a short interval and sums a Taylor series there, to within a few units
in the last place. They take and return the values of `symbols`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from dynflow.systems.symbols import apply, where

# Each constant as a double and the remainder that the double misses.
PI = math.pi, 1.2246467991473532e-16
LN2 = math.log(2), 2.3190468138462996e-17


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """Even and odd powers are summed apart, which halves the chain of dependent operations."""
    square, halves = x * x, []
    for terms in coefficients[::2], coefficients[1::2]:
        total = terms[-1]
        for coefficient in terms[-2::-1]:
            total = total * square + coefficient
        halves.append(total)
    return halves[0] + x * halves[1]


def remainder(x: Any, multiple: Any, constant: tuple[float, float]) -> Any:
    return apply("fma", multiple, -constant[1], apply("fma", multiple, -constant[0], x))


def power_of_two(whole: Any) -> Any:
    return apply("to_exponent", whole + (2.0**52 + 1023))


def is_odd(whole: Any) -> Any:
    return apply("rint", 0.5 * whole) != 0.5 * whole


def shifted_sine(x: Any, shift: float) -> Any:
    """sin(x + shift pi)."""
    turns = apply("rint", x * (1 / math.pi) + shift)
    r = remainder(x, turns - shift, PI)
    r = where(is_odd(turns), -r, r)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, 11)]
    return r + r * (r * r) * polynomial(r * r, series)


def reduced_exponential(x: Any, low: float) -> tuple[Any, Any]:
    """The k and q for which exp(x) = 2**k (1 + q), with x clipped to `low` and to overflow."""
    x = apply("min", apply("max", x, low), 710.0)
    k = apply("rint", x * (1 / LN2[0]))
    r = remainder(x, k, LN2)
    return k, r + r * r * polynomial(r, [1 / math.factorial(n) for n in range(2, 14)])


def exp(x: Any) -> Any:
    k, q = reduced_exponential(x, -750.0)
    half = apply("floor", 0.5 * k)  # Two factors overflow and underflow where they should.
    return (1 + q) * power_of_two(half) * power_of_two(k - half)


def expm1(x: Any) -> Any:
    k, q = reduced_exponential(x, -50.0)
    half = power_of_two(k - 1)
    return 2 * (half * q + (half - 0.5))


def normal_log(x: Any, terms: int, shift: Any = 0.0) -> Any:
    """log(x 2**shift), for a positive x far from underflow and overflow."""
    k = apply("from_exponent", x * math.sqrt(2)) - (2.0**52 + 1023)
    mantissa = x * power_of_two(-k)
    s = (mantissa - 1) / (mantissa + 1)
    return (k + shift) * LN2[0] + s * polynomial(s * s, [2 / (2 * n + 1) for n in range(terms)])


def log(x: Any) -> Any:
    tiny = x < 1e-300
    result = normal_log(x * where(tiny, 2.0**100, 0.25), 11, where(tiny, -100.0, 2.0))
    return where(x > 0, where(x < math.inf, result, x), where(x == 0, -math.inf, math.nan))


def tanh(x: Any) -> Any:
    grown = expm1(apply("min", 2 * x, 40.0))
    return grown / (grown + 2)


def power(x: Any, y: Any) -> Any:
    size = where(y == 0, 1.0, exp(y * log(abs(x))))
    signed = where(apply("rint", y) == y, where(is_odd(y), -size, size), math.nan)
    return where(x < 0, signed, size)


def mod(x: Any, y: Any) -> Any:
    rest = apply("fma", -apply("floor", x / y), y, x)
    return where(rest * y < 0, rest + y, rest)  # The quotient may have been rounded up.


ELEMENTARY: dict[str, Callable[..., Any]] = {
    "sin": lambda x: shifted_sine(x, 0.0),
    "cos": lambda x: shifted_sine(x, 0.5),
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "tanh": tanh,
    "pow": power,
    "mod": mod,
}
