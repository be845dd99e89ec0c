"""The verbs and their keys: the one table behind parsing and `--help`.

Keys are those of the Python functions, and a test holds this table to their signatures.
"""

from enum import Enum
from typing import NamedTuple

REQUIRED = "???"  # Hydra's mark for a value that must be given


class Kind(Enum):
    """How a value is read. Each member's value is its placeholder in the help."""

    INPUT = "FILE"
    OUTPUT = "NEW_FILE"
    TEXT = "TEXT"
    NAMES = "[A,B]"
    NUMBER = "NUMBER"
    NUMBERS = "[1,2]"
    MAPPING = "{A:1}"


class Key(NamedTuple):
    kind: Kind
    help: str
    default: object = None


class Verb(NamedTuple):
    summary: str
    examples: list[str]
    keys: dict[str, Key]


_SEED = Key(Kind.NUMBER, "the same seed gives the same result", 0)
_MODEL = Key(Kind.INPUT, "a model that `dynflow fit` wrote", REQUIRED)
_NETCDF = Key(Kind.OUTPUT, "the netCDF file to write", REQUIRED)
_EVENT_HELP = 'an expression over the variables, such as "max(x) > 17 and x[-1] < 0"'

_SCENARIO = {
    "seed": _SEED,
    "given": Key(Kind.INPUT, "observed values from step 0 on, NaN where unobserved"),
    "length": Key(Kind.NUMBER, "steps in all, the given ones included; else the model's window"),
    "lead": Key(Kind.NUMBER, "steps after the last observation, in place of length"),
    "observation_std": Key(Kind.MAPPING, "the error of the given values, by variable"),
    "start": Key(Kind.TEXT, "the date of the first step, such as 2020-01-01"),
    "forcing": Key(Kind.INPUT, "the forcing series, for a model fitted with forcing"),
    "parameters": Key(Kind.MAPPING, "the parameters, for a model fitted with parameters"),
    "method": Key(Kind.TEXT, "how to reach the event", "auto"),
    "evaluations": Key(Kind.NUMBER, "the most trajectories to compute in search of the event"),
    "minutes": Key(Kind.NUMBER, "the most time to spend in search of the event"),
}

VERBS = {
    "run": Verb(
        "Run a whole experiment: simulate, fit, sample and report.",
        ["experiment=lorenz", "experiment=lorenz seed=1", "experiment=lorenz --help"],
        {"experiment": Key(Kind.TEXT, "its name; add --help to see its own keys", REQUIRED)},
    ),
    "systems": Verb("List the systems that can be simulated.", [""], {}),
    "simulate": Verb(
        "Simulate trajectories of a built-in system or of your own equations.",
        [
            "system=lorenz n=32000 seed=0 out=train.nc",
            "system=lorenz n=100 length=500 parameters.rho=35 out=long.nc",
        ],
        {
            "system": Key(Kind.TEXT, "a name from `dynflow systems`, or my_file.py:name", REQUIRED),
            "out": _NETCDF,
            "n": Key(Kind.NUMBER, "number of trajectories; else 1000, or one per row of initial"),
            "seed": _SEED,
            "length": Key(Kind.NUMBER, "steps kept; else the system's own"),
            "dt": Key(Kind.NUMBER, "time between steps; else the system's own"),
            "burn_in": Key(Kind.NUMBER, "steps dropped at the start; else the system's own"),
            "initial": Key(Kind.NUMBERS, "the starting state, or a list of one per trajectory"),
            "spread": Key(
                Kind.NUMBERS, "deviation of the starts around initial, or a list of them"
            ),
            "parameters": Key(
                Kind.MAPPING, "in place of the system's; a list gives one to each run"
            ),
            "tolerance": Key(Kind.NUMBER, "relative error allowed to the solver"),
            "threads": Key(Kind.NUMBER, "else one per core; the result is the same"),
        },
    ),
    "fit": Verb(
        "Fit a surrogate to trajectories. If it is stopped, the same command resumes it.",
        [
            "data=train.nc minutes=2 out=lorenz.model",
            "data=enso.csv variables=[Nino3anom,Nino4anom] window=24 out=enso.model",
        ],
        {
            "data": Key(Kind.INPUT, "netCDF, Zarr, a table, .npy, .npz, .mat, a pattern", REQUIRED),
            "out": Key(Kind.OUTPUT, "the model file to write", REQUIRED),
            "minutes": Key(Kind.NUMBER, "the most time to train for; 2 if steps is not given"),
            "steps": Key(Kind.NUMBER, "steps to train for, in place of minutes: repeats exactly"),
            "seed": _SEED,
            "variables": Key(Kind.NAMES, "the variables to model; else all"),
            "window": Key(Kind.NUMBER, "length of the trajectories that the model draws"),
            "time": Key(Kind.NAMES, "the time axis or date columns, if they cannot be inferred"),
            "samples": Key(Kind.NAMES, "the axes or columns that tell one run from another"),
            "forcing": Key(Kind.NAMES, "known series that drive the system"),
            "parameters": Key(Kind.NAMES, "known values that differ from run to run"),
            "members": Key(Kind.NUMBER, "refits on resampled data, to show uncertainty", 1),
            "context": Key(Kind.NUMBER, "past steps that a forecast sees; else from the data"),
            "horizon": Key(Kind.NUMBER, "steps drawn at a time; else from the data"),
            "loss": Key(Kind.TEXT, "fdm, fm or diffusion", "fdm"),
            "path": Key(Kind.TEXT, "the probability path: ot, vp or ve", "ot"),
            "network": Key(Kind.TEXT, "mlp or unet", "mlp"),
        },
    ),
    "sample": Verb(
        "Draw trajectories: freely, after observed steps, or in an event.",
        [
            "model=lorenz.model n=1000 seed=1 out=samples.nc",
            "model=lorenz.model given=first_steps.nc length=60 out=forecast.nc",
            'model=lorenz.model event="max(x) > 17 and x[-1] < 0" out=events.nc',
        ],
        {
            "model": _MODEL,
            "out": _NETCDF,
            "n": Key(Kind.NUMBER, "number of trajectories", 1000),
            "event": Key(Kind.TEXT, _EVENT_HELP),
            **_SCENARIO,
        },
    ),
    "probability": Verb(
        "Estimate the probability of an event, with a 95% interval.",
        [
            'model=lorenz.model event="max(x) > 17"',
            'model=enso.model given=history.csv lead=12 event="max(Nino3anom) > 2"',
        ],
        {"model": _MODEL, "event": Key(Kind.TEXT, _EVENT_HELP, REQUIRED), **_SCENARIO},
    ),
    "likelihood": Verb(
        "Compute the log density of each trajectory: nats, in the data's units.",
        ["model=lorenz.model data=test.nc out=logp.nc"],
        {
            "model": _MODEL,
            "data": Key(Kind.INPUT, "the trajectories to score", REQUIRED),
            "out": Key(Kind.OUTPUT, "a netCDF file for the values; else only the mean is shown"),
            "given": Key(Kind.INPUT, "the first steps of the data: only later ones are scored"),
            "seed": _SEED,
        },
    ),
    "evaluate": Verb(
        "Score a model on new data, beside linear baselines, and say whether to trust it.",
        ["model=lorenz.model data=test.nc out=report.html"],
        {
            "model": _MODEL,
            "data": Key(Kind.INPUT, "trajectories that the model was not fitted to", REQUIRED),
            "out": Key(Kind.OUTPUT, "the .html page, or a .nc file of the scores"),
            "lead": Key(Kind.NUMBER, "steps to forecast; else from the model's window"),
            "starts": Key(Kind.NUMBER, "the most forecasts to score", 200),
            "n": Key(Kind.NUMBER, "members of each forecast", 100),
            "seed": _SEED,
        },
    ),
}
