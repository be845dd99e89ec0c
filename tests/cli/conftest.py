import shlex
from types import SimpleNamespace

import pytest

from dynflow.cli.main import main


@pytest.fixture
def shell(capsys, tmp_path, monkeypatch):
    """Run a command, split as a shell would split it, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        returned = main(shlex.split(command))
        out, err = capsys.readouterr()
        assert returned == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def refused(shell, tmp_path):
    """Run a mistaken command, check that it leaves no trace, and return its one line."""

    def snapshot():
        return {file: file.is_file() and file.read_bytes() for file in tmp_path.rglob("*")}

    def run(command):
        before = snapshot()
        result = shell(command, status=2)
        assert snapshot() == before
        assert result.out == ""
        (line,) = result.err.splitlines()
        return line

    return run
