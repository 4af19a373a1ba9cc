#!/usr/bin/env bash
# Usage: test_leaks.sh REPORT COMMAND...    The command runs leak.c, and reports just its leak.
set -u
command -v "$2" >/dev/null || { echo "Skipped: there is no $2."; exit 77; }
"${@:2}" || exit 1
"${@:2}" leak 2>&1 | grep -q "$1" || { echo "The leak went unreported."; exit 1; }
