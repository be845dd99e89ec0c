#!/bin/sh
# Install this checkout, with its development tools, in .venv. PYTHON picks the interpreter.
set -eu
cd "$(dirname "$0")/.."

# The stamp is written last, so an install that failed or is out of date runs again.
wanted=$(pwd; cat pyproject.toml constraints.txt)
if [ -x .venv/bin/python ] && [ "$wanted" = "$(cat .venv/installed 2>/dev/null)" ]; then
    exit 0
fi

echo "Installing dynflow in .venv" >&2
"${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --disable-pip-version-check \
    --constraint constraints.txt --editable ".[dev]" >&2
printf '%s\n' "$wanted" >.venv/installed
