"""The Python tests that use a GPU, and the programs of a folder, several at a time."""

from __future__ import annotations

import concurrent.futures
import importlib.util
import os
import re
import shlex
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from gpu_check.build import COMMAND, HOOK, PACKAGE
from gpu_check.process import ROOT, Ended
from gpu_check.stage import MANAGED, NOT_MANAGED, Stage

FEWEST_SECONDS = 60  # for each program, which may also take a quarter of the stage's time
MOST_AT_ONCE = 8
TESTS = ROOT / "tests/python"
FIRST, LAST = ["test_torch_cuda.py", "test_gpu_libraries.py"], "test_distributed.py"
PYTEST = [sys.executable, "-m", "pytest", "-q", "--color=no"]
# A program that looks at how much memory is free must have the GPU to itself.
NEEDS_WHOLE_GPU = re.compile(r"mem_(get_)?info|[mM]emGetInfo|get_memory_info|headroom|total_memory")
NO_SECOND_GPU = re.compile(r"invalid device ordinal|There is no cuda:1|cudaErrorInvalidDevice\b")


@dataclass
class Program:
    name: str
    source: str
    command: list[object]
    is_test: bool = False


def add_failure(stage: Stage, name: str, ended: Ended) -> None:
    module = re.search(r"No module named '(?!millpond')\w+'", ended.output)
    if ended.status and module:
        stage.add(name, "skipped", module[0])
    elif ended.status and (dump := re.search(r"Still running after \S+ s", ended.output)):
        stage.add(name, "hung", dump[0], output=ended.output[dump.start() :][:6000])
    elif (
        ended.status and stage.setting.hardware["count"] < 2 and NO_SECOND_GPU.search(ended.output)
    ):
        stage.add(name, "skipped", "it needs two GPUs", output=ended.output[-2000:])
    else:
        stage.add_failure(name, ended)


def test_files() -> list[Path]:
    others = [
        file
        for file in sorted(TESTS.glob("test_*.py"))
        if file.name not in (*FIRST, LAST, "test_docs.py")  # whose examples link the double
        and re.search(r"mark\.gpu|gpu_launcher", file.read_text("utf-8"))
    ]
    return [*(TESTS / name for name in FIRST), *others, TESTS / LAST]


def find_tests(stage: Stage, environment: dict[str, str]) -> list[Program]:
    if not importlib.util.find_spec("pytest"):
        stage.add("the tests", "skipped", "No module named 'pytest'")
        return []
    path = os.pathsep.join([environment["PYTHONPATH"], str(ROOT / "scripts")])
    command = [*PYTEST, "--collect-only", "-p", "gpu_check.listing", *test_files()]
    options = {"environment": {**environment, "PYTHONPATH": path}}
    if not (ended := stage.run("listing the tests", command, 60, **options)):
        return []
    if not (listing := ended.last_json()):
        stage.add_failure("listing the tests", ended)
    for file, error in listing.get("unread", {}).items():
        add_failure(stage, file, Ended(1, error, 0))
    programs, files_seen = [], set()
    for test in listing.get("tests", []):
        name = test["id"].rpartition("tests/python/")[2]
        file = name.partition("::")[0]
        if "on_gpu" not in test["marks"] and file not in (*FIRST, LAST):
            continue
        if "double_only" in test["marks"]:
            stage.add(name, "skipped", "it needs the double")
        elif not stage.setting.small or (file in FIRST and file not in files_seen):
            files_seen.add(file)
            programs.append(Program(name, test["source"], [*PYTEST, TESTS / name], is_test=True))
    return programs


def find_cases(folder: Path, build: Path) -> list[Program]:
    """Each exits with 0 if all is well. A line "# launcher" asks for `python -m millpond`."""
    programs = []
    for file in sorted(folder.rglob("*")):
        if file.suffix not in (".py", ".sh", ".c") or not file.is_file():
            continue
        source = file.read_text("utf-8-sig", errors="replace")
        command: list[object] = ["bash", file]
        if file.suffix == ".py":
            launcher = ["-m", "millpond"] if "# launcher" in source.splitlines() else []
            command = [sys.executable, *launcher, file]
        elif file.suffix == ".c":
            words = ["cc", "-O2", "-g", "-pthread", f"-I{ROOT}/include", str(file), f"-L{build}"]
            words += ["-lmillpond", f"-Wl,-rpath,{build}", "-o", "case"]
            command = ["sh", "-c", f"{shlex.join(words)} && exec ./case"]
        programs.append(Program(str(file.relative_to(folder.parent)), source, command))
    return programs


def run_program(stage: Stage, program: Program, environment: dict[str, str]) -> None:
    if MANAGED.search(program.source) and not stage.setting.managed:
        stage.add(program.name, "skipped", NOT_MANAGED)
        return
    with tempfile.TemporaryDirectory() as scratch:
        command = program.command + ([f"--basetemp={scratch}/t"] if program.is_test else [])
        seconds = max(FEWEST_SECONDS, stage.seconds / 4)
        environment = environment | {"MILLPOND_HANG_SECONDS": str(int(seconds) - 5)}
        options = {"environment": environment, "folder": Path(scratch)}
        if not (ended := stage.run(program.name, command, seconds, **options)):
            return
    skip = program.is_test and re.search(r"^SKIPPED \[1\] \S+: (.*)", ended.output, re.M)
    if ended.status != 0:
        add_failure(stage, program.name, ended)
    elif skip:
        stage.add(program.name, "skipped", skip[1])
    else:
        stage.add(program.name, "passed", seconds=round(ended.seconds, 1))


def run(stage: Stage) -> None:
    setting, build = stage.setting, stage.setting.build
    if setting.platform != "cuda":
        stage.add("the frameworks", "skipped", "their hooks are for CUDA")
        return
    if not stage.has(PACKAGE):
        return
    stage.has(COMMAND)
    has_hook = stage.has(HOOK)
    environment = build.environment | {
        "MILLPOND_REAL_GPU": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "BUILD": str(build.folder),
        "PROJECT": str(ROOT),
        "PYTHON": sys.executable,
        "MILLPOND": str(build.folder / "millpond"),
    }
    programs = find_tests(stage, environment)
    programs += find_cases(setting.cases, build.folder) if setting.cases else []
    together, alone = [], []
    for program in programs:
        if not has_hook and re.search(r"import .*\btorch\b", program.source):
            stage.add(program.name, "skipped", f"it needs {HOOK}")
        elif COMMAND in build.lacks and re.search(r"\$\{?MILLPOND\b|\"MILLPOND\"", program.source):
            stage.add(program.name, "skipped", f"it needs {COMMAND}")
        elif NEEDS_WHOLE_GPU.search(program.source):
            alone.append(program)
        else:
            together.append(program)
    for group, at_once in ((together, min(setting.jobs, MOST_AT_ONCE)), (alone, 1)):
        with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
            list(pool.map(lambda program: run_program(stage, program, environment), group))
