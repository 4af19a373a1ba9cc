"""What a stage is given, and its record: a JSON file that is written again after each result."""

from __future__ import annotations

import collections
import json
import re
import signal
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_check import process
from gpu_check.build import Build
from gpu_check.process import Ended

BAD = ("refuted", "failed", "crashed", "hung", "out of time")
MANAGED = re.compile(r"(?<![a-z])(managed|unified)(?![a-z])|Managed(?!Tensor)")
NOT_MANAGED = "it may use managed memory; ask for that with MANAGED=1"


@dataclass
class Setting:
    build: Build
    platform: str
    hardware: dict[str, Any]
    out: Path
    jobs: int
    small: bool
    managed: bool
    cases: Path | None

    @property
    def stand_in(self) -> bool:
        return bool(self.hardware["name"] == "Driver double")

    @property
    def label(self) -> str:
        return str(self.hardware["name"]) + (" (a stand-in, not a GPU)" if self.stand_in else "")


class Stage:
    """Its methods may be called from several threads."""

    def __init__(self, name: str, seconds: float, setting: Setting) -> None:
        self.name, self.seconds, self.setting = name, seconds, setting
        self.results: list[dict[str, Any]] = []
        self._start, self._date = time.monotonic(), time.strftime("%Y-%m-%dT%H:%M:%S%z")
        self._lock = threading.Lock()
        self.write(finished=False)

    def left(self) -> float:
        return self._start + self.seconds - time.monotonic()

    def counts(self) -> dict[str, int]:
        return dict(collections.Counter(result["outcome"] for result in self.results))

    def write(self, finished: bool) -> None:
        record = {
            "stage": self.name,
            "hardware": self.setting.hardware,
            "stand_in": self.setting.stand_in,
            "platform": self.setting.platform,
            "size": "small" if self.setting.small else "full",
            "started": self._date,
            "seconds": round(time.monotonic() - self._start, 1),
            "limit_seconds": round(self.seconds),
            "finished": finished,
            "counts": self.counts(),
            "results": self.results,
        }
        draft = self.setting.out / f".{self.name}.json"
        draft.write_text(json.dumps(record, indent=1) + "\n")
        draft.replace(self.setting.out / f"{self.name}.json")

    def add(self, name: str, outcome: str, detail: str = "", **figures: Any) -> None:
        with self._lock:
            self.results.append({"name": name, "outcome": outcome, "detail": detail, **figures})
            self.write(finished=False)
            print(f"{outcome.upper() if outcome in BAD else outcome:11} {name}", end="")
            print(f": {detail}" if detail else "", flush=True)

    def add_failure(self, name: str, ended: Ended, **figures: Any) -> None:
        """Records why a program did not do its job, with the end of what it printed."""
        lines = ended.output.strip().splitlines() or [""]
        last = [line for line in lines if re.match(r"[\w.]*(Error|Exception)\b", line)] or lines
        if ended.status is None:
            outcome = "hung" if self.left() > 0 else "out of time"
            detail = f"stopped after {ended.seconds:.0f} s"
        elif ended.status < 0:
            outcome, detail = "crashed", signal.strsignal(-ended.status) or "a signal"
        else:
            outcome, detail = "failed", f"status {ended.status}"
        detail += f"; {last[-1][:200]}" if last[-1] else ""
        self.add(name, outcome, detail, output=ended.output[-6000:], **figures)

    def run(
        self, name: str, command: Sequence[object], seconds: float, **options: Any
    ) -> Ended | None:
        """Runs a program within both limits. With no time left, records that and gives None."""
        if self.left() <= 0:
            self.add(name, "out of time", "not started")
            return None
        return process.run(command, min(seconds, self.left()), **options)

    def has(self, part: str) -> bool:
        """Waits for a part of the build. If that is not to be had, records why."""
        ended = self.setting.build.wait(part, self.left())
        if lack := self.setting.build.lacks.get(part):
            self.add(part, "skipped", lack)
        elif ended.status != 0:
            self.add_failure(f"building {part}", ended)
        return not lack and ended.status == 0
