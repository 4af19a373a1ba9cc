"""Ending a program that hangs, in such a way that it shows where."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path


def family(pid):
    """A process and all that descend from it, the youngest first."""
    members = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # it has just ended
            members += [each for child in file.read_text().split() for each in family(int(child))]
    return [*members, pid]


def native_stacks(pid):
    if not shutil.which("gdb"):
        return ""
    command = [
        "gdb",
        "-nx",
        "-batch",
        "-readnever",
        "-p",
        str(pid),
        "-ex",
        "thread apply all bt 20",
    ]
    gdb = subprocess.run(["timeout", "20", *command], capture_output=True, text=True)
    stacks = [line for line in gdb.stdout.splitlines() if line.startswith(("Thread ", "#"))]
    return "\n".join([f"Process {pid}:", *stacks, ""])


def end(process, *, debugger):
    """Ends a process and its descendants. Gives all their output, and each thread's stack.

    With PYTHONFAULTHANDLER set, Python prints its stacks as it aborts, whoever holds the GIL."""
    members = family(process.pid)
    stacks = "".join(map(native_stacks, members)) if debugger else ""
    output = ("", "")
    for number in (signal.SIGABRT, signal.SIGKILL):
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        with contextlib.suppress(subprocess.TimeoutExpired):
            output = process.communicate(timeout=10)
            break
    return "".join([*output, stacks])
