#!/usr/bin/env bash
# For a pull request. The series must be well formed and fit its base. Upstream's drift is shown, and fails nothing.
set -euo pipefail
# shellcheck source=ci/setup.sh
source "$(dirname -- "$0")/setup.sh"

# A private fork of XLA on the same GitHub is cloned with the token, which git reads from the environment when asked.
if [[ -n ${XLAPATCH_TOKEN:-} ]]; then
  export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="credential.${GITHUB_SERVER_URL:-https://github.com}.helper"
  # shellcheck disable=SC2016
  export GIT_CONFIG_VALUE_0='!give() { printf "username=x-access-token\npassword=%s\n" "$XLAPATCH_TOKEN"; }; give'
fi

xlapatch lint --strict
xlapatch apply
xlapatch flags
xlapatch status --fetch --markdown >>"${GITHUB_STEP_SUMMARY:-/dev/stdout}" || [[ $? == 1 ]]
