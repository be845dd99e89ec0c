"""What is not listed in pyproject.toml drops out of the wheel without a word."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
SETUPTOOLS = PYPROJECT["tool"]["setuptools"]


def source_files():
    """(file, the package that its folder is). rglob does not follow the links in dynflow/."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for file in (ROOT / folder).rglob("*"):
            parts = file.relative_to(ROOT / folder).parts
            if file.is_file() and not any(part.startswith((".", "__pycache__")) for part in parts):
                yield file, ".".join([package, *parts[:-1]])


def folder_of(package):
    return ROOT.joinpath(*package.split(".")).resolve()


def test_the_packages_list_matches_the_tree():
    in_tree = {package for file, package in source_files() if file.suffix == ".py"}
    assert set(SETUPTOOLS["packages"]) == in_tree
    assert all((folder_of(package) / "__init__.py").exists() for package in in_tree)


def test_package_data_matches_the_tree():
    listed = {
        file
        for package, patterns in SETUPTOOLS["package-data"].items()
        for pattern in patterns
        for file in folder_of(package).glob(pattern)
    }
    assert listed == {file.resolve() for file, _ in source_files() if file.suffix != ".py"}


def test_only_the_name_dynflow_is_installed():
    assert {package.split(".")[0] for package in SETUPTOOLS["packages"]} == {"dynflow"}
    for package, folder in SETUPTOOLS["package-dir"].items():
        assert folder_of(package) == (ROOT / folder).resolve()


def test_every_import_is_a_declared_dependency():
    imported = set()
    for file, _ in source_files():
        for node in ast.walk(ast.parse(file.read_bytes())) if file.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])

    def normal(name):
        return re.match(r"[\w-]+", name)[0].lower().replace("_", "-")

    declared = set(map(normal, PYPROJECT["project"]["dependencies"]))
    providers = packages_distributions()
    undeclared = {
        module
        for module in imported - sys.stdlib_module_names - {"dynflow"}
        if not declared & set(map(normal, providers.get(module, [])))
    }
    assert not undeclared
