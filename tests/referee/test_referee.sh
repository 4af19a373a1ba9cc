#!/usr/bin/env bash
# The referee counts rightly and sees each kind of fault, and millpond runs over its stand-in.
# Usage: test_referee.sh REFEREE FAULTY_CONTESTANT MILLPOND_CONTESTANT TRACES_FOLDER
set -u
referee=$1 faulty=$2 millpond=$3 traces=$4
trace=$(mktemp)
trap 'rm -f "$trace"' EXIT
ulimit -c 0

# expect STATUS TEXT CONTESTANT TRACE REQUEST
expect() {
  local output
  output=$("$referee" "$3" "$4" <<<"$5" 2>&1)
  [[ $? == "$1" && $output == *"$2"* ]] && return
  printf 'FAILED: expected status %s and %s, but got:\n%s\n' "$1" "$2" "$output"
  exit 1
}

# One block stays, and each of five steps has one more. So two pages are needed, and the three
# steady steps map three.
{
  printf '%s\n' op,id,bytes,stream alloc,9,4096,0
  for step in 0 1 2 3 4; do printf '%s\n' "step,$step,0,0" {alloc,free},"$step",4096,7; done
} >"$trace"
two_pages=$((4 << 20))

expect 0 '{"peak_live_bytes": 8192, "steady_steps": 3, "steady_calls": 6}' "$faulty" "$trace" ''
for passes in 1 2; do
  expect 0 "$two_pages, \"pages_mapped\": 3," "$faulty" "$trace" "$two_pages $passes 1"
done
expect 0 null "$faulty" "$trace" "$((two_pages - 1)) 1 1"

while read -r fault finding; do
  FAULT=$fault expect 1 "$finding" "$faulty" "$trace" "$((1 << 30)) 1 1"
done <<'END'
crash      crashed
overlap    overlaps a live block
alias      shares memory with a live block
unmap      was taken away
no-access  not in mapped, writable memory
overrun    not in mapped, writable memory
misalign   not aligned
misuse     broke the driver's rules
leak       never given back
END

expect 0 pages_mapped "$millpond" "$trace" "$((1 << 30)) 2 1"
expect 0 pages_mapped "$millpond" "$traces/resnet18_train_varsize.csv.gz" "$((900 << 20)) 2 1"
