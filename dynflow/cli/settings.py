"""From the words of a command to Python values.

Hydra composes experiments. A verb's keys are read by their kind instead: Hydra's grammar refuses
`> ( ) ,` and non-ASCII names, expands `${...}` and would turn the file 007 into 7.
"""

import csv
import re
from ast import literal_eval
from contextlib import suppress
from pathlib import Path
from typing import Any

from dynflow import configs
from dynflow.cli.paths import check_paths
from dynflow.cli.verbs import REQUIRED, VERBS, Kind
from dynflow.core.errors import DynflowError, unknown

EXPERIMENTS = Path(configs.__file__).parent / "experiment"


def split_words(words: list[str]) -> dict[str, str]:
    """Map each key to the text after its `=`."""
    texts: dict[str, str] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if key.startswith("-"):
            raise DynflowError(f"keys take no dashes: write {key.lstrip('-')}={text or 'VALUE'}")
        key = key.lstrip("+")  # Hydra's users type it out of habit
        if not equals or not key:
            raise DynflowError(f"{word!r} is not key=value: put quotes around a value with spaces")
        if key in texts:
            if ":" not in text or ":" not in texts[key]:
                raise DynflowError(f"{key}= is given twice: keep one")
            # bash expands an unquoted key={a:1,b:2} to key=a:1 key=b:2.
            text = f"{{{texts[key].strip('{}')},{text}}}"
        if not text.strip():
            raise DynflowError(f"{key}= has no value: put one right after the =, or leave it out")
        texts[key] = text
    return texts


def verb_settings(verb: str, texts: dict[str, str]) -> dict[str, Any]:
    """The keyword arguments of a verb: its defaults, with the typed values over them."""
    keys = VERBS[verb].keys
    settings: dict[str, Any] = {
        name: key.default for name, key in keys.items() if key.default is not None
    }
    for typed, text in texts.items():
        name, _, entry = typed.partition(".")
        if not keys:
            raise DynflowError(f"{verb} takes no keys: leave out {typed}=")
        if name not in keys or (entry and keys[name].kind is not Kind.MAPPING):
            raise unknown("key", typed, keys)
        match keys[name].kind:
            case Kind.INPUT | Kind.OUTPUT | Kind.TEXT:
                settings[name] = _unquoted(text)
            case Kind.NAMES:
                settings[name] = _names(text)
            case Kind.MAPPING:
                entries = {entry: _numbers(typed, text)} if entry else _mapping(name, text)
                settings[name] = settings.get(name, {}) | entries
            case Kind.NUMBER:
                settings[name] = _number(name, text)
            case Kind.NUMBERS:
                settings[name] = _numbers(name, text)
    for name, key in keys.items():
        if key.default == REQUIRED and name not in texts:
            raise DynflowError(f"{verb} needs {name}={key.kind.value}: {key.help}")
    check_paths(verb, settings)
    return settings


def experiment_settings(texts: dict[str, str]) -> dict[str, Any]:
    """The keys of configs/experiment/NAME.yaml, with the typed values over them."""
    if "experiment" not in texts:
        raise DynflowError(f"run needs experiment=NAME: one of {', '.join(experiment_names())}")
    experiment = experiment_file(texts["experiment"]).stem
    defaults = _compose(experiment, {})
    choices = [name for name in defaults if name != "kind"]
    verbatim, overrides = {}, {}
    for name, text in texts.items():
        if name == "experiment":
            continue
        if name.partition(".")[0] not in choices:
            raise unknown("key", name, choices)
        if isinstance(defaults.get(name), str):
            verbatim[name] = _unquoted(text)
        else:
            overrides[name] = text
    return _compose(experiment, overrides) | verbatim


def experiment_names() -> list[str]:
    return sorted(file.stem for file in EXPERIMENTS.glob("*.yaml"))


def experiment_file(name: str) -> Path:
    if name not in experiment_names():
        raise unknown("experiment", name, experiment_names())
    return EXPERIMENTS / f"{name}.yaml"


def _number(name: str, text: str) -> float:
    for read in (int, float):
        with suppress(ValueError):
            return read(text)
    raise DynflowError(f"{name} must be a number, not {text!r}")


def _numbers(name: str, text: str) -> Any:
    """Read a number, a list of numbers or a list of such lists."""
    if not text.lstrip().startswith("["):
        return _number(name, text)
    if re.fullmatch(r"[][\d\s,._eE+-]+", text):
        with suppress(SyntaxError, ValueError):
            return literal_eval(text.strip())
    raise DynflowError(f"cannot read {name}={text}: write a list of numbers as [1,2.5]")


def _mapping(name: str, text: str) -> dict[str, Any]:
    """Read `{a:1,b:2}`, whose names are the user's and may be anything."""
    items = re.split(r",(?![^:]*\])", text.strip("{}"))  # not at the commas of a list
    pairs = [item.rpartition(":") for item in items]
    if not all(entry for entry, _, _ in pairs):
        raise DynflowError(f"cannot read {name}={text}: write it as {name}={Kind.MAPPING.value}")
    return {_unquoted(entry.strip()): _numbers(f"{name}.{entry}", x) for entry, _, x in pairs}


def _unquoted(text: str) -> str:
    """Drop the second pair of quotes that other Hydra programs ask for."""
    quoted = len(text) > 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


def _names(text: str) -> list[str]:
    """Read `[a,b]`, `a,b` or `a`. A name that holds a comma goes in double quotes."""
    listed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    row = next(csv.reader([listed.replace("\n", " ")], skipinitialspace=True), [])
    return [_unquoted(name.strip()) for name in row if name.strip()]


def _compose(experiment: str, overrides: dict[str, str]) -> dict[str, Any]:
    # Imported here, so that no other verb waits for it.
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    words = [f"{name}={text}" for name, text in overrides.items()]
    try:
        with initialize_config_dir(str(EXPERIMENTS.resolve()), version_base="1.3"):
            config = compose(experiment, [f"++{word}" for word in words])
        values: Any = OmegaConf.to_container(config, resolve=True)
    except (HydraException, OmegaConfBaseException) as error:
        if not words:
            raise
        raise DynflowError(
            f"cannot read a value in {' '.join(words)}: write numbers as 0.5, lists as [1,2] "
            "and mappings as {a:1,b:2}"
        ) from error
    return values
