#!/bin/sh
# Set up, then run the Lorenz experiment. Further key=value arguments go to it.
set -eu
cd "$(dirname "$0")/.."
scripts/setup.sh
exec .venv/bin/python -m dynflow run experiment=lorenz "$@"
