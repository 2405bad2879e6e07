#!/usr/bin/env bash
# Runs the tests that touch JAX on the newest JAX, which needs a newer Python than xlapatch does. One of them builds
# and loads a plugin on a real TensorFlow wheel: ci/newest.sh [NAME==VERSION | tf-nightly]
set -euo pipefail
cd "$(dirname "$0")/.."

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/xlapatch-ci-python
python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 13))'; then
  [[ -x $prefix/bin/python ]] ||
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge python=3.14
  python=$prefix/bin/python
fi

venv=$(mktemp -d)
trap 'rm -rf -- "$venv"' EXIT
"$python" -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --editable '.[suite]' hypothesis pytest-xdist xprof
"$venv/bin/python" -c 'import jax, sys; print("JAX", jax.__version__, "on Python", sys.version.split()[0])'
REAL_WHEEL=${1:-tensorflow==2.22.1} "$venv/bin/pytest" -n auto --dist worksteal \
  tests/builds/quick/test_real_wheel.py tests/builds/quick/test_environment.py tests/run tests/suite \
  --ignore tests/suite/test_crashes.py --ignore tests/suite/test_targets.py # These are slow, and about processes.
