#!/usr/bin/env bash
# Keeps one GitHub issue open while the nightly job needs a person, and closes it when it no longer does.
# It needs gh, with GH_TOKEN and GH_REPO. RUN_URL, if set, is linked from the issue.
set -euo pipefail

out=${NIGHTLY_OUT:-night}
label=xlapatch-nightly
title="The nightly job needs a person"
status=$(python3 -c 'import json, sys; print(json.load(open(sys.argv[1]))["exit"])' "$out/report.json")
read -r number state < <(
  gh issue list --label "$label" --state all --limit 1 --json number,state --jq '.[0] | "\(.number // 0) \(.state)"'
)

if [[ $status == 0 ]]; then
  [[ $state != OPEN ]] || gh issue close "$number" --comment "Nothing needs attention now. ${RUN_URL:-}"
  exit
fi

body=$(mktemp)
trap 'rm -f -- "$body"' EXIT
{
  echo "${RUN_URL:+[The run, with the full report]($RUN_URL)}"
  echo
  head -c 60000 -- "$out/summary.md" # GitHub takes 65,536 characters.
} >"$body"
if [[ $number == 0 ]]; then
  gh label create "$label" --force --description "Kept by the nightly job"
  gh issue create --label "$label" --title "$title" --body-file "$body"
else
  gh issue edit "$number" --body-file "$body"
  [[ $state == OPEN ]] || gh issue reopen "$number"
fi
