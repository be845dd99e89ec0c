"""Reading a command, its help and its mistakes. No model is fitted here."""

import inspect
import logging
import shlex
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynflow
from dynflow.cli import actions
from dynflow.cli.settings import experiment_names, experiment_settings, split_words, verb_settings
from dynflow.cli.verbs import REQUIRED, VERBS
from dynflow.core.files import replacing


@pytest.fixture
def read(shell):
    """The settings that a command comes to."""
    for name in ("m", "007", "my data, v2.csv", "${HOME}", "run_1.nc"):
        Path(name).write_text("input")

    def run(command):
        verb, *words = shlex.split(command)
        return verb_settings(verb, split_words(words))

    return run


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [
        ("simulate system=lorenz n=32_000", "n", 32_000),
        ("simulate system=lorenz +dt=1e-2", "dt", 0.01),
        ("simulate system=lorenz initial=[1,-2.5,3]", "initial", [1, -2.5, 3]),
        ("simulate system=lorenz parameters={mu:3}", "parameters", {"mu": 3}),
        ("simulate system=lorenz 'parameters={a: 1, b: 2}'", "parameters", {"a": 1, "b": 2}),
        ("simulate system=lorenz parameters.a=1 parameters.b=2", "parameters", {"a": 1, "b": 2}),
        ("simulate system=lorenz 'parameters={a:[1,2],b:3}'", "parameters", {"a": [1, 2], "b": 3}),
        ("simulate system=lorenz initial=[[1,2],[3,.5]]", "initial", [[1, 2], [3, 0.5]]),
        ("simulate system=lorenz spread=0.5", "spread", 0.5),
        # What bash makes of parameters={a:1,b:2,c:3}.
        (
            "simulate system=lorenz parameters=a:1 parameters=b:2 parameters=c:3",
            "parameters",
            {"a": 1, "b": 2, "c": 3},
        ),
        ("fit data=007", "data", "007"),
        ("fit data='my data, v2.csv'", "data", "my data, v2.csv"),
        ("fit data='${HOME}'", "data", "${HOME}"),
        ("fit data='run_*.nc'", "data", "run_*.nc"),
        ("fit data=m variables=[a,b]", "variables", ["a", "b"]),
        ("fit data=m variables=a,b", "variables", ["a", "b"]),
        ("fit data=m variables=007", "variables", ["007"]),
        ("fit data=m variables='[T (°C), \"u, v\"]'", "variables", ["T (°C)", "u, v"]),
        ("fit data=m variables=\"['a', 'b']\"", "variables", ["a", "b"]),
        ("fit data=m minutes=0.5", "minutes", 0.5),
        ("sample model=m start=2020-01-01", "start", "2020-01-01"),
        (
            "sample model=m event='max(x) >= 17 and x[-1] < 0'",
            "event",
            "max(x) >= 17 and x[-1] < 0",
        ),
        ("sample model=m event=\"'max(x) > 17'\"", "event", "max(x) > 17"),
        ("sample model=m 'observation_std.T (°C)=0.5'", "observation_std", {"T (°C)": 0.5}),
        ("sample model=m observation_std={Niño:0.5}", "observation_std", {"Niño": 0.5}),
    ],
)
def test_values_are_typed_as_in_any_shell(read, command, key, value):
    found = read(f"{command} out=new")[key]
    assert (found, type(found)) == (value, type(value))


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(min_size=1).filter(lambda text: text.strip() and text[0] not in "'\""))
def test_any_event_arrives_as_it_was_typed(text):
    texts = split_words([f"event={text}", f"model={__file__}"])
    assert verb_settings("probability", texts)["event"] == text


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("simulat", "did you mean 'simulate'"),
        ("fit data=m out=new minuts=2", "did you mean 'minutes'"),
        ("fit out=new", "fit needs data=FILE"),
        ("fit data=absent.nc out=new", "absent.nc does not exist"),
        ("fit data='absent_*.nc' out=new", "does not exist"),
        ("fit data=m out=absent/new", "create it first"),
        ("fit data=m out=.", "is a folder"),
        ("fit data=m out=./m", "would overwrite the data"),
        ("fit data='run_*.nc' out=run_1.nc", "would overwrite the data"),
        ("fit data=. out=new", "would overwrite the data"),
        ("fit data=m out=new steps=many", "steps must be a number"),
        ("fit data=m out=new steps=", "has no value"),
        ("fit data=m out=new steps=1 steps=2", "given twice"),
        ("fit --data m", "write data=VALUE"),
        ("fit data=my data.csv", "put quotes around"),
        ("sample model=m given=007 out=007", "would overwrite the given"),
        ("sample model=m out=new.csv", "does not write .csv"),
        ("sample model=m out=new parameters=3", "parameters={A:1}"),
        ("sample model=m out=new parameters={a}", "parameters={A:1}"),
        ("sample model=m out=new parameters={a:b}", "must be a number"),
        ("simulate system=lorenz out=new initial=[1,,2]", "list of numbers"),
        ("run experiment=lorenz seed=[1,,2]", "cannot read"),
        ("systems n=1", "takes no keys"),
        ("run", "run needs experiment=NAME"),
        ("run experiment=lorenzo", "did you mean 'lorenz'"),
        ("run experiment=lorenz kind=other", "unknown key 'kind'"),
    ],
)
def test_a_mistake_ends_in_one_line(read, refused, command, words):
    assert words in refused(command)


def test_a_link_to_an_input_is_not_overwritten(read, refused):
    Path("link").symlink_to("m")
    assert "would overwrite the model" in refused("sample model=m out=link")


@pytest.mark.parametrize(
    ("error", "status"), [(KeyboardInterrupt, 130), (OSError("No space left"), 1), (MemoryError, 1)]
)
def test_an_interrupted_write_leaves_the_old_file(shell, monkeypatch, error, status):
    def simulate(out, **keys):
        with replacing(out) as draft:
            draft.write_text("half")
            raise error

    monkeypatch.setitem(actions.ACTIONS, "simulate", simulate)
    Path("old.nc").write_text("whole")
    assert len(shell("simulate system=lorenz out=old.nc", status).err.splitlines()) == 1
    assert {file.name: file.read_text() for file in Path().iterdir()} == {"old.nc": "whole"}


def test_results_go_to_stdout_and_notes_to_stderr(shell, monkeypatch):
    def systems():
        logging.getLogger("dynflow.reading").info("a note")
        warnings.warn("a doubt", stacklevel=1)
        return "a result"

    monkeypatch.setitem(actions.ACTIONS, "systems", systems)
    assert vars(shell("systems")) == {"out": "a result\n", "err": "a note\nwarning: a doubt\n"}


@pytest.mark.parametrize("verb", VERBS)
def test_help_lists_every_key_and_its_examples_are_valid(shell, verb):
    assert verb in shell("--help").out
    text = shell(f"{verb} --help").out
    assert all(f"  {key}=" in text for key in VERBS[verb].keys)
    for example in VERBS[verb].examples:
        texts = split_words([word for word in shlex.split(example) if word != "--help"])
        for key in texts.keys() & {"model", "data", "given"}:
            Path(texts[key]).touch()
        assert (
            experiment_settings(texts) if verb == "run" else verb_settings(verb, texts) or not texts
        )


def test_help_and_usage_errors_import_nothing_slow_and_simulate_no_torch(tmp_path):
    program = """
import sys
from dynflow.cli.main import main
assert main([]) == main(["run", "--help"]) == 0
assert main(["fit", "stepz=1"]) == main(["fit", "data=a", "out=b"]) == 2
assert not sys.modules.keys() & {"hydra", "numpy", "torch"}
assert main("simulate system=lorenz n=2 out=a.nc".split()) == 0
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("verb", "function"),
    [
        ("simulate", lambda: dynflow.simulate),
        ("fit", lambda: dynflow.fit),
        ("sample", lambda: dynflow.Surrogate.sample),
        ("probability", lambda: dynflow.Surrogate.probability),
        ("likelihood", lambda: dynflow.Surrogate.log_prob),
        ("evaluate", lambda: dynflow.evaluate),
    ],
)
def test_keys_and_defaults_are_those_of_the_python_function(verb, function):
    signature = inspect.signature(function()).parameters
    plumbing = {"self", "model", "out", "checkpoint"}

    def empty_as_none(default):
        return None if default == () else default

    def defaults(parameters, required):
        return {
            name: REQUIRED if item.default == required else empty_as_none(item.default)
            for name, item in parameters.items()
            if name not in plumbing
        }

    expected = defaults(signature, inspect.Parameter.empty)
    if expected.get("n") == REQUIRED:  # only the command supplies a number of samples
        expected["n"] = 1000
    assert defaults(VERBS[verb].keys, REQUIRED) == expected


def test_an_experiment_takes_typed_values_and_its_text_as_it_stands():
    keys = experiment_settings({"experiment": "lorenz", "seed": "1_000", "out": "007, ${x} (new)"})
    assert (keys["seed"], keys["out"]) == (1000, "007, ${x} (new)")


@pytest.mark.parametrize("name", experiment_names())
def test_every_experiment_gives_its_module_the_keys_it_takes(shell, name):
    keys = experiment_settings({"experiment": name})
    module = import_module(f"dynflow.experiments.{keys.pop('kind')}")
    assert inspect.signature(module.run).bind(**keys).arguments
    assert f"experiment={name}" in shell(f"run experiment={name} --help").out
