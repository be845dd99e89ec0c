"""From the words of a command to Python values.

Hydra reads numbers, lists and mappings, and composes experiments. Paths, names and events go
around it: its grammar refuses `> ( ) ,`, expands `${...}` and would turn the file 007 into 7.
Hydra is imported last, so that a usage error does not wait for it.
"""

import csv
from pathlib import Path
from typing import Any

from dynflow import configs
from dynflow.cli.paths import check_paths
from dynflow.cli.verbs import REQUIRED, VERBS, Key, Kind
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
    settings = {name: key.default for name, key in keys.items() if key.default is not None}
    overrides = {}
    for name, text in texts.items():
        kind = _kind(verb, name, keys)
        if kind is Kind.NAMES:
            settings[name] = _names(text)
        elif kind in (Kind.INPUT, Kind.OUTPUT, Kind.TEXT):
            settings[name] = _unquoted(text)
        elif text != "null":
            _check_form(name, text, kind)
            overrides[name] = text
    for name, key in keys.items():
        if key.default == REQUIRED and name not in texts:
            raise DynflowError(f"{verb} needs {name}={key.kind.value}: {key.help}")
    check_paths(verb, settings)
    return settings | (_compose(None, overrides) if overrides else {})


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


def _kind(verb: str, name: str, keys: dict[str, Key]) -> Kind:
    if not keys:
        raise DynflowError(f"{verb} takes no keys: leave out {name}=")
    if name in keys:
        return keys[name].kind
    parent, _, entry = name.partition(".")
    if entry and parent in keys and keys[parent].kind is Kind.MAPPING:
        return Kind.NUMBER
    raise unknown("key", name, keys)


def _check_form(name: str, text: str, kind: Kind) -> None:
    if kind is Kind.NUMBER:
        try:
            float(text)
        except ValueError:
            raise DynflowError(f"{name} must be a number, not {text!r}") from None
    elif text[0] + text[-1] != kind.value[0] + kind.value[-1]:
        raise DynflowError(f"cannot read {name}={text}: write it as {name}={kind.value}")


def _unquoted(text: str) -> str:
    """Drop the second pair of quotes that other Hydra programs ask for."""
    quoted = len(text) > 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


def _names(text: str) -> list[str]:
    """Read `[a,b]`, `a,b` or `a`. A name that holds a comma goes in double quotes."""
    listed = text[1:-1] if text.startswith("[") and text.endswith("]") else text
    row = next(csv.reader([listed.replace("\n", " ")], skipinitialspace=True), [])
    return [_unquoted(name.strip()) for name in row if name.strip()]


def _compose(experiment: str | None, overrides: dict[str, str]) -> dict[str, Any]:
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
