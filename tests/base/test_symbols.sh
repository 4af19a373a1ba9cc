#!/usr/bin/env bash
# Usage: test_symbols.sh libmillpond.a libmillpond.so
#
# The library has one thread-local variable, which is an initial-exec pointer, and one fork handler.
# With more, dlopen() could find no room for the variables, and locks would have no order at a fork.
set -u
expect() { # WHAT EXPECTED FOUND
  [[ $2 == "$3" ]] || { echo "Expected $1 to be '$2', and not '$3'."; exit 1; }
}
expect "the thread-local variables" "pond_thread_pointer" \
  "$(readelf -sW "$1" | awk '$4 == "TLS" && $7 != "UND" && $3 > 0 { print $8 }')"
expect "the count of initial-exec relocations" 1 \
  "$(readelf -rW "$2" | grep -cE 'R_X86_64_TPOFF64|R_AARCH64_TLS_TPREL')"
expect "the files that call pthread_atfork()" "fork.c.o" \
  "$(nm -A "$1" | awk -F: '/ U pthread_atfork$/ { print $(NF - 1) }')"
