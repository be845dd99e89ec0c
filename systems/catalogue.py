"""Well-known systems, written just as a user would write them."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dynflow.systems.system import System


def lorenz(t: float, state: np.ndarray, p: Any) -> Any:
    x, y, z = state
    return p.sigma * (y - x), x * (p.rho - z) - y, x * y - p.beta * z


def fitzhugh_nagumo(t: float, state: np.ndarray, p: Any) -> Any:
    x1, x2, y1, y2 = state
    return (
        x1 * (p.a - x1) * (x1 - 1) - y1 + p.k * (x2 - x1),
        x2 * (p.a - x2) * (x2 - 1) - y2 + p.k * (x1 - x2),
        p.b1 * x1 - p.c * y1,
        p.b2 * x2 - p.c * y2,
    )


def rossler(t: float, state: np.ndarray, p: Any) -> Any:
    x, y, z = state
    return -y - z, x + p.a * y, p.b + z * (x - p.c)


def van_der_pol(t: float, state: np.ndarray, p: Any) -> Any:
    x, v = state
    return v, p.mu * (1 - x * x) * v - x


def duffing(t: float, state: np.ndarray, p: Any) -> Any:
    x, v = state
    return v, p.gamma * math.cos(p.omega * t) - p.delta * v - p.alpha * x - p.beta * x**3


def lorenz96(t: float, x: np.ndarray, p: Any) -> Any:
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + p.forcing


def double_well(t: float, x: np.ndarray, p: Any) -> Any:
    return p.a * x - p.b * x**3


def ornstein_uhlenbeck(t: float, x: np.ndarray, p: Any) -> Any:
    return p.theta * (p.mu - x)


def recharge_oscillator(t: float, state: np.ndarray, p: Any) -> Any:
    temperature, depth = state
    growth = p.growth + p.season * math.cos(2 * math.pi * (t - p.peak_month) / 12)
    return (
        growth * temperature + p.coupling * depth - p.cubic * temperature**3,
        -p.discharge * temperature - p.damping * depth,
    )


def additive(t: float, state: np.ndarray, p: Any) -> Any:
    return p.noise


def voltage_noise(t: float, state: np.ndarray, p: Any) -> Any:
    return p.noise, p.noise, 0, 0


def wind_bursts(t: float, state: np.ndarray, p: Any) -> Any:
    return p.noise * (1 + p.feedback * max(state[0], 0)), p.depth_noise


def noisy(system: System, diffusion: Any, noise: float, description: str) -> System:
    parameters = {**system.parameters, "noise": noise}
    return replace(system, diffusion=diffusion, parameters=parameters, description=description)


# fmt: off
LORENZ = System(
    lorenz, ["x", "y", "z"], {"sigma": 10.0, "rho": 28.0, "beta": 8 / 3},
    dt=0.1, length=60, burn_in=30, initial=0.0, spread=20.0,
    description="Chaotic convection (Lorenz 1963)",
)
FITZHUGH_NAGUMO = System(
    fitzhugh_nagumo, ["x1", "x2", "y1", "y2"],
    {"a": -0.025794, "b1": 0.0065, "b2": 0.0135, "c": 0.02, "k": 0.128},
    dt=6.0, length=60, burn_in=250, initial=0.0, spread=0.04,
    description="Two coupled neurons that spike rarely (Ansmann et al. 2013)",
)
CATALOGUE = {
    "lorenz": LORENZ,
    "fitzhugh_nagumo": FITZHUGH_NAGUMO,
    "noisy_lorenz": noisy(LORENZ, additive, 2.0, "Lorenz (1963) with additive noise"),
    "noisy_fitzhugh_nagumo": noisy(
        FITZHUGH_NAGUMO, voltage_noise, 0.001,
        "The neurons of Ansmann et al. (2013) with noise in their voltages",
    ),
    "rossler": System(
        rossler, ["x", "y", "z"], {"a": 0.2, "b": 0.2, "c": 5.7},
        dt=0.25, burn_in=200, initial=(0.0, -6.0, 0.0), spread=(2.0, 2.0, 0.0),
        description="Spiral chaos (Rössler 1976)",
    ),
    "van_der_pol": System(
        van_der_pol, ["x", "v"], {"mu": 2.0},
        dt=0.2, burn_in=50, initial=0.0, spread=1.0,
        description="Relaxation oscillations, stiff at large mu (van der Pol 1926)",
    ),
    "duffing": System(
        duffing, ["x", "v"], {"alpha": -1.0, "beta": 1.0, "delta": 0.3, "gamma": 0.5, "omega": 1.2},
        dt=0.25, burn_in=200, initial=0.0, spread=1.0,
        description="A forced, chaotic oscillator with two wells (Duffing 1918)",
    ),
    "lorenz96": System(
        lorenz96, {"x": "size"}, {"size": 40, "forcing": 8.0},
        dt=0.05, burn_in=200, initial=8.0, spread=1.0,
        description="Weather on a circle of latitude, as a field (Lorenz 1996)",
    ),
    "double_well": System(
        double_well, ["x"], {"a": 1.0, "b": 1.0, "noise": 0.5}, additive,
        dt=0.25, burn_in=40, initial=0.0, spread=1.0,
        description="Rare hops between two wells (Kramers 1940)",
    ),
    "ornstein_uhlenbeck": System(
        ornstein_uhlenbeck, ["x"], {"theta": 1.0, "mu": 0.0, "noise": 1.0}, additive,
        dt=0.1, initial=0.0, spread=math.sqrt(0.5),
        description="Red noise (Uhlenbeck and Ornstein 1930)",
    ),
    "recharge_oscillator": System(
        recharge_oscillator, ["T", "h"],
        {
            "growth": -0.07, "season": 0.12, "peak_month": 8.0, "coupling": 0.02, "cubic": 0.005,
            "discharge": 1.1, "damping": 0.02, "noise": 0.2, "feedback": 0.2, "depth_noise": 1.5,
        },
        wind_bursts, dt=1.0, length=120, burn_in=120, initial=0.0, spread=(0.8, 6.0),
        attrs={
            "T": {"long_name": "eastern Pacific sea surface temperature anomaly", "units": "K"},
            "h": {"long_name": "equatorial thermocline depth anomaly", "units": "m"},
            "time": {"long_name": "months from a January"},
        },
        description="El Niño with a seasonal growth rate (after Jin 1997; illustrative values)",
    ),
}
# fmt: on


def describe_catalogue() -> str:
    """Each built-in system with its source, variables, parameters and defaults."""
    entries = []
    for name, system in CATALOGUE.items():
        kind = "ODE" if system.diffusion is None else "SDE"
        parameters = " ".join(f"{key}={value:g}" for key, value in system.parameters.items())
        entries.append(
            f"{name}: {system.description}\n"
            f"    {kind} in {', '.join(system.variables)}; "
            f"dt={system.dt:g} length={system.length} burn_in={system.burn_in}\n"
            f"    parameters: {parameters}"
        )
    return "\n".join(entries)
