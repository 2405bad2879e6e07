#!/usr/bin/env bash
# The GPU stage of the nightly job. Submit it from the repository's root, once the build is in NIGHTLY_OUT:
#   ci/nightly.sh fetch,status,flags,apply,check,build; sbatch ci/nightly.sbatch
#SBATCH --job-name=xlapatch-nightly
#SBATCH --nodes=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=02:00:00
set -euo pipefail

# Slurm runs a copy of this file, so its own path says nothing of where the repository is.
cd -- "${SLURM_SUBMIT_DIR:-.}"
NIGHTLY_BACKEND=${NIGHTLY_BACKEND:-cuda} exec ci/nightly.sh test,report
