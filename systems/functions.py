"""Looking into a user's function: what it refers to, its source, and where it went wrong."""

import builtins
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from textwrap import dedent
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

LIBRARIES = {"numpy", "scipy", "numba", "pandas", "xarray", *sys.stdlib_module_names}
LONGEST_TABLE = 100_000  # numbers in a global that is written out with the source


def is_users(value: Any) -> bool:
    if not isinstance(value, FunctionType):
        return False
    return (value.__module__ or "").partition(".")[0] not in LIBRARIES


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def rebind(function: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of a function, and of its helpers, in which all that they name is `replace`d.

    `replace` also sees each copy. The originals are left as they are.
    """
    copies: dict[int, Any] = {}

    def visit(value: Any, names: set[str], inside: tuple[ModuleType, ...] = ()) -> Any:
        if isinstance(value, ModuleType):
            if value in inside:
                return value
            module = ModuleType(value.__name__)
            vars(module)["__getattr__"] = partial(getattr, value)
            for name in names & vars(value).keys():
                setattr(module, name, visit(vars(value)[name], names, (*inside, value)))
            return module
        if isinstance(value, partial):
            return partial(visit(value.func, names), *value.args, **value.keywords)
        if isinstance(value, MethodType) and is_users(value.__func__):
            return MethodType(visit(value.__func__, names), value.__self__)
        value = inspect.getattr_static(value, "py_func", value)  # compiled by Numba already
        return copy(value) if is_users(value) else replace(value)

    def copy(original: FunctionType) -> Any:
        if id(original) not in copies:
            code, names = original.__code__, set(names_in(original.__code__))
            imports = {"__import__": lambda *request: visit(__import__(*request), names)}
            scope = {"__name__": original.__module__, "__builtins__": vars(builtins) | imports}
            cells = tuple(CellType() for _ in code.co_freevars)
            defaults = tuple(visit(value, names) for value in original.__defaults__ or ())
            new = FunctionType(code, scope, original.__name__, defaults or None, cells)
            new.__kwdefaults__ = original.__kwdefaults__
            copies[id(original)] = replace(new)
            visible = vars(builtins) | original.__globals__
            scope.update({name: visit(visible[name], names) for name in names & visible.keys()})
            for cell, old in zip(cells, original.__closure__ or (), strict=True):
                cell.cell_contents = visit(old.cell_contents, names)
        return copies[id(original)]

    return visit(function.__call__ if is_users(type(function).__call__) else function, set())


def source_of(*functions: Any) -> str:
    """The text of these functions, their helpers, and the modules and numbers that they name."""
    parts: dict[str, str] = {}

    def visit(name: str, value: Any) -> None:
        value = inspect.getattr_static(value, "py_func", value)
        if isinstance(value, ModuleType):
            parts[name] = f"import {value.__name__} as {name}".removesuffix(f" as {value.__name__}")
        elif isinstance(value, int | float | np.number | np.ndarray | list | tuple):
            with suppress(TypeError, ValueError):
                numbers = np.asarray(value)
                if numbers.size > LONGEST_TABLE:
                    parts[name] = f"# {name} is a table of shape {numbers.shape}"
                elif numbers.dtype.kind in "biuf":
                    text = repr(numbers.tolist())
                    parts[name] = f"{name} = " + (f"np.array({text})" if numbers is value else text)
        elif is_users(value) and (key := str(id(value))) not in parts:
            parts[key] = ""
            named = {n: value.__globals__.get(n) for n in names_in(value.__code__)}
            for item in (named | dict(inspect.getclosurevars(value).nonlocals)).items():
                visit(*item)
            del parts[key]  # so that it comes after what it names
            try:
                parts[key] = "\n" + dedent(inspect.getsource(value))
            except OSError:
                parts[key] = f"# {value.__name__} was typed at a prompt, which keeps no source"

    for function in functions:
        visit("", function if callable(function) else None)
    return "\n".join(parts.values()).strip()


def place(function: Any, error: BaseException | None = None) -> str:
    """The user's line at which the error arose, or else the one that defines the function."""
    code = getattr(getattr(function, "py_func", function), "__code__", None)
    if code is None:
        return repr(function)
    return line_in(code.co_filename, error, code.co_firstlineno)


def line_in(file: str, error: BaseException | None, default: int = 1) -> str:
    frames = traceback.extract_tb(error.__traceback__) if error else []
    lines = [frame.lineno for frame in frames if frame.filename == file]
    return f"{file}, line {lines[-1] if lines else getattr(error, 'lineno', default)}"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
