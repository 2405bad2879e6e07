#!/bin/sh
# The static checks: style, types, the direction of imports, and the shipped series. `make lint` runs this.
set -eu
cd "$(dirname "$0")/.."

ruff check .
ruff format --check .
mypy
lint-imports --no-logo
xlapatch lint --strict
