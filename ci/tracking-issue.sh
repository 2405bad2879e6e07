#!/usr/bin/env bash
# Keeps one GitHub issue open while the nightly job needs a person, and closes it when it no longer does.
# Only tonight's report, with the exit status 0, closes it. It needs gh, with GH_TOKEN and GH_REPO.
#
#   RUN_URL       is linked from the issue
#   JOB_RESULTS   the results of the night's jobs, such as success,skipped. Any other result keeps the issue open.
set -euo pipefail

out=${NIGHTLY_OUT:-night}
label=xlapatch-nightly
title="The nightly job needs a person"
# This needs nothing of xlapatch's, so that it works even when that cannot be installed.
status=$(python3 - "$out" <<'PYTHON'
import json, os, sys

try:
    with open(os.path.join(sys.argv[1], "report.json"), "rb") as stream:
        report = json.load(stream)
    history = os.path.join(sys.argv[1], "nights.json")
    if os.path.exists(history):
        with open(history, "rb") as stream:
            last = json.load(stream)["nights"][-1]
        states = [[stage["state"] for stage in it["stages"].values()] for it in (report, last)]
        if report["id"] != last["id"] or states[0] != states[1]:
            raise LookupError("The report was written before the latest stages ran.")
    print(int(report["exit"]))
except (OSError, ValueError, LookupError, TypeError):
    print("none")
PYTHON
) || status=none
unfinished=$(tr , '\n' <<<"${JOB_RESULTS:-}" | grep -cvxE 'success|skipped|' || true)
read -r number state < <(
  gh issue list --label "$label" --state all --limit 1 --json number,state --jq '.[0] | "\(.number // 0) \(.state)"'
)

if [[ $status == 0 && $unfinished == 0 ]]; then
  [[ $state != OPEN ]] || gh issue close "$number" --comment "Nothing needs attention now. ${RUN_URL:-}"
  exit
fi

body=$(mktemp)
trap 'rm -f -- "$body"' EXIT
{
  echo "${RUN_URL:+[The run, with the full report]($RUN_URL)}"
  echo
  if [[ $status == none ]]; then
    echo "The night left no report. One of its jobs may have died, run out of time or found no runner."
  else
    [[ $status != 0 ]] || printf '%s\n\n' "The report found nothing wrong, but one of the night's jobs did not finish."
    head -c 60000 -- "$out/summary.md" || true # GitHub takes 65,536 characters.
  fi
} >"$body"
if [[ $number == 0 ]]; then
  gh label create "$label" --force --description "Kept by the nightly job"
  gh issue create --label "$label" --title "$title" --body-file "$body"
else
  gh issue edit "$number" --body-file "$body"
  [[ $state == OPEN ]] || gh issue reopen "$number"
fi
