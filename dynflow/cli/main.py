"""The `dynflow` command: results go to stdout, and progress and mistakes to stderr."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import dynflow
from dynflow.cli.actions import ACTIONS
from dynflow.cli.help import overview, verb_help
from dynflow.cli.settings import experiment_settings, split_words, verb_settings
from dynflow.cli.verbs import VERBS
from dynflow.core.errors import DynflowError, unknown

_HELP = ("--help", "-h", "help")


def main(words: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    try:
        with _terminal():
            print(_respond(sys.argv[1:] if words is None else words))
    except DynflowError as error:
        return _fail(str(error), status=2)
    except OSError as error:
        return _fail(f"{error}: check the path, its permissions and the free space", status=1)
    except MemoryError:
        return _fail("out of memory: ask for fewer or shorter trajectories", status=1)
    except KeyboardInterrupt:
        return _fail("interrupted", status=130)
    return 0


def _respond(words: list[str]) -> str:
    if words == ["--version"]:
        return f"dynflow {dynflow.__version__}"
    others = [word for word in words if word not in _HELP]
    if not others:
        return overview()
    verb, *pairs = others
    if verb not in VERBS:
        raise unknown("verb", verb, VERBS)
    if others != words:
        return verb_help(verb, pairs)
    texts = split_words(pairs)
    settings = experiment_settings(texts) if verb == "run" else verb_settings(verb, texts)
    return ACTIONS[verb](**settings)


@contextmanager
def _terminal() -> Iterator[None]:
    """Show the library's notes, and treat a scheduler's SIGTERM as Ctrl-C, which leaves no mess."""
    logger, handler = logging.getLogger("dynflow"), logging.StreamHandler(sys.stderr)
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", message)
            yield
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
        logger.setLevel(level)
        logger.removeHandler(handler)


def _fail(message: str, status: int) -> int:
    print("dynflow:", *message.splitlines(), file=sys.stderr)
    return status
