"""What the driver really does: the probes of tests/probe, each in a process of its own."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator
from typing import Any

from gpu_check import process
from gpu_check.stage import MANAGED, NOT_MANAGED, Setting, Stage

PROGRAM = "tests/probe/probe"
SECONDS = 20  # for each probe


@contextlib.contextmanager
def driver_kept_started(setting: Setting) -> Iterator[None]:
    """Outside its persistence mode, a driver that nobody holds takes seconds to start again."""
    command = [str(setting.build.folder / PROGRAM), setting.platform, "stay"]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
    try:
        yield
    finally:
        holder.kill()


def describe(call: dict[str, Any]) -> str:
    waits = [kind for kind in ("gate", "kernel") if call[f"waits_for_{kind}"]]
    name = call["call"] + (f" ({call['note']})" if call["note"] else "")
    ending = f"  waits for a {' and a '.join(waits)}" if waits else ""
    return f"{'':13}{name:60}{call['median_ns'] / 1000:10.3f} us{ending}"


def run(stage: Stage) -> None:
    program = [stage.setting.build.folder / PROGRAM, stage.setting.platform]
    for name in process.run([*program, "list"], SECONDS).output.split():
        if MANAGED.search(name) and not stage.setting.managed:
            stage.add(name, "skipped", NOT_MANAGED)
        elif ended := stage.run(name, [*program, name], SECONDS):
            answer = ended.last_json()
            if "outcome" in answer:
                stage.add(name, **answer)
            else:
                stage.add_failure(name, ended)
            for call in answer.get("calls", []):
                print(describe(call))
