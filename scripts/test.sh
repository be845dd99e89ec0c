#!/bin/sh
# Set up, then run the tests. Further arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/python -m pytest "$@"
