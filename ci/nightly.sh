#!/usr/bin/env bash
# The nightly job, for cron, GitHub Actions and Slurm alike: ci/nightly.sh [STAGES [OPTION...]]
#
#   NIGHTLY_OUT          where the reports go (default: night, at the repository's root)
#   NIGHTLY_FOLLOW       jax, wheel, xla or base (default: jax)
#   NIGHTLY_EXPECT       the stages of the whole night (default: STAGES, and every stage after the last of them)
#   NIGHTLY_BACKEND      cpu, cuda or rocm (default: cpu). With a GPU backend, the tests insist on a GPU.
#   NIGHTLY_BUILD_LIMIT  such as 5h (default: 8h)
#   NIGHTLY_BUILD_ARGS   more options for `xlapatch build`, such as --remote-cache URL
#   NIGHTLY_QUICK_ARGS   more options for `xlapatch build --quick`, such as --skip NAME
#   XLAPATCH_TOKEN       a token that may read the manifest's xla.url, if that is private
set -euo pipefail
# shellcheck source=ci/setup.sh
source "$(dirname -- "$0")/setup.sh"

out=${NIGHTLY_OUT:-night}
backend=${NIGHTLY_BACKEND:-cpu}
all=fetch,status,flags,apply,check,quick-build,quick-test,build,install,test,report
stages=${1:-$all}
later=,$all,
later=${later#*,"${stages##*,}",}
later=${later%,}

options=(--out "$out" --follow "${NIGHTLY_FOLLOW:-jax}" --expect "${NIGHTLY_EXPECT:-$stages${later:+,${later#,}}}")
options+=(--time-limit "build=${NIGHTLY_BUILD_LIMIT:-8h}" --with "build=--backend $backend ${NIGHTLY_BUILD_ARGS:-}")
options+=(--with "quick-build=${NIGHTLY_QUICK_ARGS:-}")
unset NIGHTLY_BUILD_ARGS # It may hold credentials, which the other stages have no use for.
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
if [[ -n ${GITHUB_STEP_SUMMARY:-} && ,$stages, == *,report,* && -f $out/summary.md ]]; then
  cat -- "$out/summary.md" >>"$GITHUB_STEP_SUMMARY"
fi
exit "$status"
