#!/usr/bin/env bash
# The nightly job, for cron, GitHub Actions and Slurm alike: ci/nightly.sh [STAGES [OPTION...]]
#
#   NIGHTLY_OUT          where the reports go (default: night, at the repository's root)
#   NIGHTLY_FOLLOW       jax, xla or base (default: jax)
#   NIGHTLY_BACKEND      cpu, cuda or rocm (default: cpu). With a GPU backend, the tests insist on a GPU.
#   NIGHTLY_BUILD_LIMIT  such as 5h (default: 8h)
#   NIGHTLY_BUILD_ARGS   more options for `xlapatch build`, such as --remote-cache URL
set -euo pipefail
# shellcheck source=ci/setup.sh
source "$(dirname -- "$0")/setup.sh"

out=${NIGHTLY_OUT:-night}
backend=${NIGHTLY_BACKEND:-cpu}
options=(--out "$out" --follow "${NIGHTLY_FOLLOW:-jax}" --time-limit "build=${NIGHTLY_BUILD_LIMIT:-8h}")
options+=(--with "build=--backend $backend ${NIGHTLY_BUILD_ARGS:-}")
[[ $backend == cpu ]] || options+=(--with "test=--target gpu")
[[ $# == 0 ]] || options+=(--stages "$@")

# The output quotes upstream's commits, and a line of theirs must not be taken for a workflow command.
if [[ -n ${GITHUB_ACTIONS:-} ]]; then
  token=$(python -c 'import secrets; print(secrets.token_hex())')
  echo "::stop-commands::$token"
  trap 'echo "::$token::"' EXIT
fi

status=0
xlapatch nightly "${options[@]}" || status=$?
if [[ -n ${GITHUB_STEP_SUMMARY:-} && ,${1:-report}, == *,report,* && -f $out/summary.md ]]; then
  cat -- "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
fi
exit "$status"
