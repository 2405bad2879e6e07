#!/usr/bin/env bash
# For a pull request. The series must be well formed and fit its base. Upstream's drift is shown, and fails nothing.
set -euo pipefail
# shellcheck source=ci/setup.sh
source "$(dirname -- "$0")/setup.sh"

xlapatch lint --strict
xlapatch apply
xlapatch flags
xlapatch status --fetch --markdown >>"${GITHUB_STEP_SUMMARY:-/dev/stdout}" || [[ $? == 1 ]]
