"""Plain Python, in all its styles, must give the same numbers once compiled."""

import math
from functools import partial
from math import sin

import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

from dynflow import DynflowError, System, simulate
from dynflow.systems.assembly import assemble
from dynflow.systems.kernels import Arguments, Kernel, compile_kernel, try_out
from dynflow.systems.tracing import flatten, trace

MATRIX = np.arange(9.0).reshape(3, 3) - 4
RATE = 1.0
KNOTS = np.geomspace(0.1, 1.8, 11)
TABLE = np.linspace(0, 1, 11) ** 2


def helper(x, gain=2.0):
    return gain * sin(x) if x > 0 else math.exp(x)


@numba.njit
def precompiled(x):
    return math.tanh(x)


def branches(t, s, p):
    x, y, z = s
    if x > 0 and not y > 0.3:
        z = -z
    elif -0.5 < y <= 0.5 or t > 1:
        return [0, 1, p.a]
    return max(x, y, 0), min([x, z]), abs(z) * float(x > y)


def loops(t, s, p):
    rates = np.zeros(len(s), dtype=float)
    for i in range(p.count):
        for j in range(3):
            rates[i] += p.a * np.sin(s[j] - s[i])
    rates[1:] *= 2
    return rates


def arrays(t, s, p):
    rates = np.empty_like(s)
    rates[:] = MATRIX @ np.tanh(s) + np.dot(p.weights, s) + np.roll(s, 1) - s.mean() + s.max()
    rates += np.where(s > 0, s**2, np.clip(s, -0.5, 1)) + np.maximum(s, 0) / np.linalg.norm(s)
    return rates + np.sin(s[:, None] - s).sum(axis=1) + np.exp(np.array([s[0], 1.0, t]))


def helpers(t, s, p):
    return np.array([helper(s[0]), precompiled(s[1]), special.expit(s[2])], dtype=float)


def parts(t, s, p):
    return np.concatenate([np.diff(s), [t % 0.7 + t // 0.3]]) * ((s > 0) & (s < 1))


def imports(t, s, p):
    from math import exp

    return np.sin([exp(s[0]), 1.0, s[2]])


class Model:
    gain = 3.0

    def __call__(self, t, s, p):
        return [self.gain * math.cos(x) for x in s]


def kepler(t, s, p):
    anomaly = s[0]
    while abs(anomaly - 0.3 * math.sin(anomaly) - s[0]) > 1e-14:
        anomaly = s[0] + 0.3 * math.sin(anomaly)
    return helper(anomaly), 1, p.a * p.weights[p.count - 1]


def tables(t, s, p):
    return TABLE[int(t)] * s


def record(t, s, p):
    return np.interp(t, KNOTS, TABLE) + np.interp(s, KNOTS[:3], [1, -1, 4])


def check(function, traced):
    arguments = Arguments((3,), {"count": 3, "weights": np.array([1.0, 0, 2])}, ("a",))
    rng = np.random.default_rng(0)
    states, varied = rng.normal(size=(40, 3)), rng.normal(size=(40, 1))
    example = try_out("drift", function, arguments, states, varied)
    kernel = compile_kernel("drift", function, arguments, example)
    assert (kernel.formula is not None) == traced
    for t, state, values in zip(rng.uniform(0, 2, 40), states, varied, strict=True):
        expected = flatten(function(t, state.copy(), arguments.binder()(values)))
        np.testing.assert_allclose(kernel(t, state, values), expected, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    "function",
    [branches, loops, arrays, helpers, parts, record, imports, Model(), partial(Model().__call__)],
)
def test_styles_that_run_in_simd(function):
    check(function, traced=True)


@pytest.mark.parametrize("function", [kepler, tables])
def test_styles_that_numba_compiles(function):
    check(function, traced=False)


def traced_kernel(function):
    arity = function.nin
    formula = trace(lambda t, s, p: function(*s[:arity]), (2,), list, 0, limit=100)
    return Kernel(*assemble(formula), 1)


FUNCTIONS = [
    *(np.sin, np.cos, np.tan, np.exp, np.expm1, np.log, np.log1p, np.log10, np.tanh, np.sinh),
    *(np.cosh, np.arctan, np.arcsin, np.arctan2, np.power, np.sign, np.cbrt, special.erf),
]
KERNELS = {}


@pytest.mark.parametrize("function", FUNCTIONS)
@settings(derandomize=True, deadline=None, database=None)
@given(st.floats(-1e6, 1e6) | st.floats(-3, 3), st.floats(-8, 8) | st.integers(-3, 3))
def test_elementary_functions(function, x, y):
    if function not in KERNELS:
        KERNELS[function] = traced_kernel(function)
    with np.errstate(all="ignore"):
        expected = function(*(x, y)[: function.nin])
    found = KERNELS[function](0.0, np.array([x, y]), np.empty(0))
    if not (function is np.power and x == 0):  # The sign of an infinite result is not kept.
        rtol = 1e-12 if function is np.power else 2e-15
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-300)


@pytest.mark.parametrize("function", [np.sin, np.exp, np.expm1, np.log, np.tanh])
def test_elementary_functions_at_the_extremes(function):
    kernel = traced_kernel(function)
    for x in np.nan, np.inf, -np.inf, 0.0, 5e-324, 709.5, -740.0:
        with np.errstate(all="ignore"):
            expected = function(x)
        np.testing.assert_allclose(
            kernel(0.0, np.array([x, 0]), np.empty(0)), expected, 1e-14, 1e-320
        )


def test_a_changed_global_or_helper_is_never_stale(monkeypatch):
    system = System(lambda t, x, p: RATE * helper(-1.0), ["x"], initial=0, dt=1, length=2)
    assert simulate(system, 1).x[0, 1] == pytest.approx(math.exp(-1))
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert simulate(system, 1).x[0, 1] == pytest.approx(2 * math.exp(-1))
    monkeypatch.setitem(globals(), "helper", lambda x: x)
    assert simulate(system, 1).x[0, 1] == pytest.approx(-2)


def test_a_function_typed_at_a_prompt():
    scope = {}
    exec("from math import cos\ndef drift(t, x, p):\n    return cos(t)", scope)
    data = simulate(System(scope["drift"], ["x"]), 1, initial=0, dt=1, length=3)
    np.testing.assert_allclose(data.x[0], np.sin(data.time), atol=1e-7)


def too_short(t, s, p):
    return s[0]


def misspelt(t, s, p):
    return s[0], p.muu


def forgets_to_return(t, s, p):
    s[0] = 1


def random(t, s, p):
    return np.random.default_rng().normal(size=2)


def uncompilable(t, s, p):
    return s * special.jv(0, s[0])


@pytest.mark.parametrize(
    ("drift", "offset", "words"),
    [
        (too_short, 0, "returns 1 numbers, but the state has 2"),
        (misspelt, 1, "no attribute 'muu'"),
        (forgets_to_return, 0, "must return real numbers"),
        (random, 0, "diffusion="),
        (uncompilable, 1, "cannot be compiled"),
        (helper, 0, r"called as drift\(t, state, p\)"),
    ],
)
def test_mistakes_point_at_the_line(drift, offset, words):
    with pytest.raises(DynflowError, match=words) as caught:
        simulate(System(drift, ["x", "y"], {"mu": 1}), 2, initial=1, dt=1)
    message = str(caught.value)
    assert f"test_compiling.py, line {drift.__code__.co_firstlineno + offset}" in message
    assert "\n" not in message


def test_a_table_that_runs_out_is_not_read_beyond_its_end():
    with pytest.warns(RuntimeWarning, match="left the domain"):
        data = simulate(System(tables, ["x"]), 1, initial=0, dt=2, length=8)
    assert data.x[0].isnull().values.tolist() == [False] * 6 + [True] * 2


def test_a_long_formula_that_numba_refuses_is_still_compiled(monkeypatch):
    monkeypatch.setattr("dynflow.systems.kernels.QUICK_TO_COMPILE", 5)
    check(lambda t, s, p: np.sin(s - s[:, None]).mean(axis=1), traced=True)
