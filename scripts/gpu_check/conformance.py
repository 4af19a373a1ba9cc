"""The conformance suite, minirt, and longer random stream tests."""

from __future__ import annotations

import ctypes.util
import os
import re
import sys
from pathlib import Path

from gpu_check import process
from gpu_check.process import ROOT, Ended
from gpu_check.stage import MANAGED, NOT_MANAGED, Stage

PROGRAM = "tests/conformance/conformance"
SECONDS = 15  # for each case


def find_compiler() -> dict[str, str]:
    """Points minirt at the NVRTC among Python's packages, where the system has none."""
    toolkit = Path("/usr/local/cuda/lib64/libnvrtc.so")
    if "MINIRT_RTC" in os.environ or toolkit.exists() or ctypes.util.find_library("nvrtc"):
        return {}
    for folder in sys.path:
        for library in sorted(Path(folder).glob("nvidia/*/lib/libnvrtc.so.*")):
            path = filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(library.parent)])
            return {"MINIRT_RTC": str(library), "LD_LIBRARY_PATH": os.pathsep.join(path)}
    return {}


def add_failure(stage: Stage, name: str, ended: Ended) -> None:
    if lack := re.search(r"Cannot load (nvrtc|hiprtc).*", ended.output):
        stage.add(name, "skipped", lack[0])
    else:
        stage.add_failure(name, ended)


def tidy(line: str) -> str:
    return " ".join(line.split())


def run_cases(stage: Stage, lines: list[str], environment: dict[str, str]) -> None:
    """Making a context is slow, so one process runs cases until one fails, and the next goes on.

    A case that failed is tried in its other ways last, in case each try takes its whole limit.
    """
    command = [stage.setting.build.folder / PROGRAM, stage.setting.platform]
    later: list[str] = []
    while lines or later:
        if not lines:
            lines, later = later, []
        name = f"{len(lines) + len(later)} cases"
        options = {"silence": SECONDS, "environment": environment}
        if not (ended := stage.run(name, [*command, *lines], stage.left(), **options)):
            return
        said = dict(re.findall(r"^(\S+ +\w+) +(ok|skipped: .*)$", ended.output, re.M))
        for line, outcome in said.items():
            skipped = outcome.partition("skipped: ")[2]
            stage.add(tidy(line), "skipped" if skipped else "passed", skipped)
        if lines := [line for line in lines if line not in said]:
            failed = lines.pop(0)
            ended.output = ended.output[max(ended.output.rfind(failed), 0) :]
            add_failure(stage, tidy(failed), ended)
            later += [line for line in lines if line.split()[1] == failed.split()[1]]
            lines = [line for line in lines if line not in later]
        elif ended.status != 0 and "ok" in said.values():
            stage.add_failure("closing the device", ended)


def run_one(stage: Stage, name: str, command: list[object], environment: dict[str, str]) -> None:
    if ended := stage.run(name, command, 2 * SECONDS, environment=environment):
        if ended.status == 0:
            stage.add(name, "passed", seconds=round(ended.seconds, 1))
        else:
            add_failure(stage, name, ended)


def run(stage: Stage) -> None:
    setting, environment = stage.setting, find_compiler()
    program, lines = setting.build.folder / PROGRAM, []
    if stage.has("conformance"):
        for line in process.run([program, "--list"], SECONDS).output.splitlines():
            if MANAGED.search(line) and not setting.managed:
                stage.add(tidy(line), "skipped", NOT_MANAGED)
            else:
                lines.append(line)
        run_cases(stage, lines, environment)
    if stage.has("minirt"):
        command: list[object] = ["bash", ROOT / "tests/minirt/test_devices.sh"]
        command += [setting.build.folder / "examples/minirt", setting.platform]
        run_one(stage, "minirt reaches the reference's loss", command, environment)
    seeds, steps = ([2], 500) if setting.small else ([2, 3, 4], 10000)
    for line in [line for line in lines if re.match("device +random", line)]:
        for seed in seeds:
            longer = {**environment, "MILLPOND_SEED": str(seed), "MILLPOND_STEPS": str(steps)}
            name = f"{tidy(line)}, {steps} steps from seed {seed}"
            run_one(stage, name, [program, setting.platform, line], longer)
