#!/usr/bin/env bash
# The GPU stage of the nightly job. Build and install on a node that has the network, and then submit this from the
# repository's root:
#   export NIGHTLY_BACKEND=cuda
#   ci/nightly.sh fetch,status,flags,apply,check,quick-build,quick-test,build,install
#   sbatch ci/nightly.sbatch
# Both nodes must see the repository, NIGHTLY_OUT and xlapatch's cache folder at the same paths.
#SBATCH --job-name=xlapatch-nightly
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=03:30:00
set -euo pipefail

# Slurm runs a copy of this file, so its own path says nothing of where the repository is.
cd -- "${SLURM_SUBMIT_DIR:-.}"
# The install stage has done all that needs pip. If it has not, pip is to fail at once, and not wait for a network.
export PIP_NO_INDEX=${PIP_NO_INDEX:-1}
NIGHTLY_BACKEND=${NIGHTLY_BACKEND:-cuda} exec ci/nightly.sh test,report
