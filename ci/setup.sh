# shellcheck shell=bash
# Sourced by the other scripts. It goes to the repository's root, and puts xlapatch and a stock JAX on the PATH.
cd "$(dirname -- "${BASH_SOURCE[0]}")/.." || exit
make --no-print-directory --quiet install-suite VENV="${VENV:=.venv}" >&2
PATH="$(cd -- "$VENV/bin" && pwd):$PATH"
