"""Drives the referee program, and turns its replays into the measures of README.md."""

import json
import math
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

AMPLE = 4.0
GRANULE = 2 << 20
SCAN_STEP = 1.0025

ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("MILLPOND_", "PYTORCH_"))  # each contestant has its defaults
} | {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # XLA fills its table three times as fast
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


@dataclass(frozen=True)
class Figures:
    footprint: float
    pages_a_step: float
    nanoseconds_a_call: float


class Referee:
    """One contestant on one trace. Every capacity is a multiple of the trace's peak live bytes."""

    def __init__(self, program: Path, contestant: Path, trace: Path) -> None:
        self._name = f"{contestant.stem} on {trace.name}"
        self._process = subprocess.Popen(
            [program, contestant, trace],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=ENVIRONMENT,
            text=True,
        )
        self._trace: dict[str, int] = self._read()
        self._peak: int = self._trace["peak_live_bytes"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def _read(self) -> Any:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise SystemExit(f"The referee stopped: {self._name}.")
        return json.loads(line)

    def _replay(self, capacity: int, passes: int, checked: bool) -> Any:
        print(capacity, passes, int(checked), file=self._process.stdin, flush=True)
        return self._read()

    def _bytes_at(self, capacity: float) -> int:
        return math.ceil(self._peak * capacity / GRANULE) * GRANULE

    def measure(self, capacity: float, passes: int = 1, checked: bool = True) -> Figures | None:
        """Returns None if the contestant ran out of memory."""
        if not self._trace["steady_calls"]:
            raise SystemExit(f"There is nothing after the first two steps: {self._name}.")
        if not (figures := self._replay(self._bytes_at(capacity), passes, checked)):
            return None
        return Figures(
            figures["peak_physical_bytes"] / self._peak,
            figures["pages_mapped"] / self._trace["steady_steps"],
            figures["nanoseconds"] / self._trace["steady_calls"],
        )

    def _scan_points(self) -> list[int]:
        steps = math.ceil(math.log(AMPLE, SCAN_STEP))
        return sorted({self._bytes_at(min(SCAN_STEP**i, AMPLE)) for i in range(steps + 1)})

    def smallest_capacity(self) -> float:
        """A trace may fit one capacity and fail a larger one, so this does not bisect."""
        for capacity in self._scan_points():
            if self._replay(capacity, 1, False):
                self._replay(capacity, 1, True)
                return capacity / self._peak
        raise SystemExit(f"No capacity is enough for {self._name}.")

    def failures_above(self, smallest: float) -> list[float]:
        """The larger capacities, up to the ample one, at which the trace does not fit."""
        larger = (each for each in self._scan_points() if each / self._peak > smallest)
        return [each / self._peak for each in larger if not self._replay(each, 1, False)]
