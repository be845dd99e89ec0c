"""The text of `--help`."""

from textwrap import fill

from dynflow.cli.settings import experiment_file, experiment_names, split_words
from dynflow.cli.verbs import REQUIRED, VERBS, Key


def overview() -> str:
    verbs = [_row(name, verb.summary, width=13) for name, verb in VERBS.items()]
    return "\n".join(
        [
            "usage: dynflow VERB key=value ...\n",
            "Generative surrogates of stochastic dynamical systems.\n\nverbs:",
            *verbs,
            "\n`dynflow VERB --help` lists a verb's keys, and `dynflow --version` the version.",
        ]
    )


def verb_help(name: str, words: list[str]) -> str:
    verb = VERBS[name]
    if name == "run" and (experiment := split_words(words).get("experiment")):
        keys = experiment_file(experiment).read_text(encoding="utf-8").rstrip()
        return f"usage: dynflow run experiment={experiment} [key=value ...]\n\n{keys}"

    forms = {key: f"{key}={spec.kind.value}" for key, spec in verb.keys.items()}
    required = [forms[key] for key, spec in verb.keys.items() if spec.default == REQUIRED]
    usage = " ".join(["usage: dynflow", name, *required, *(["[key=value ...]"] if forms else [])])
    sections = [usage, verb.summary]
    if forms:
        rows = [_row(forms[key], _describe(spec), width=23) for key, spec in verb.keys.items()]
        sections.append("\n".join(["keys:", *rows]))
    if name == "run":
        sections.append(f"experiments: {', '.join(experiment_names())}")
    examples = [f"  dynflow {name} {example}".rstrip() for example in verb.examples]
    return "\n\n".join([*sections, "\n".join(["examples:", *examples])])


def _describe(key: Key) -> str:
    if key.default is None:
        return key.help
    return f"{key.help} ({'required' if key.default == REQUIRED else f'default {key.default}'})"


def _row(label: str, text: str, width: int) -> str:
    indent = " " * (width + 2)
    return fill(text, 100, initial_indent=f"  {label:<{width}}", subsequent_indent=indent)
