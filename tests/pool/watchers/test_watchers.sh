#!/usr/bin/env bash
# Usage: test_watchers.sh REPORT COMMAND...    The command, given a bug's name, must print REPORT.
set -u
report=$1
command -v "$2" >/dev/null || { echo "Skipped: there is no $2."; exit 77; }
"${@:2}" none || exit 1
for bug in overrun overrun-aligned overrun-large underrun use-after-free use-after-queued-free; do
  "${@:2}" $bug 2>&1 | grep -q "$report" || { echo "$bug went unreported."; exit 1; }
done
