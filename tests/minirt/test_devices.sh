#!/usr/bin/env bash
# Trains on a device, and checks that it reaches the reference's loss. Exits with 77 if there is no
# such device. Usage: test_devices.sh MINIRT DEVICE
set -euo pipefail
if ! result=$("$1" --device "$2" --json 2>&1); then
  echo "$result"
  [[ $result == *"did not load:"* || $result == *"No OpenCL device"* ]] || exit 1
  echo "Skipped: the example runtime on $2, which is absent."
  exit 77
fi
echo "$result"
field() { sed -nE "s/.*\"$1\": ([^,}]+).*/\1/p" <<<"$result"; }
[[ $(field last_loss) == "$(field reference_loss)" && $(field compilations) == 5 ]]
[[ $(field donations) == 200 ]]
