"""Builds what the stages need, a part at a time, while the earlier stages run."""

from __future__ import annotations

import concurrent.futures
import os
import re
import sys
from pathlib import Path

from gpu_check import process
from gpu_check.process import ROOT, Ended

SECONDS = 400  # for any one step; a stage stops waiting at its own limit
PACKAGE, COMMAND, HOOK = "millpond_python", "millpond_cli", "PyTorch's hook"
# The option that a part needs, and what is missing when CMake refuses that option.
OPTIONAL = {
    PACKAGE: ("MILLPOND_BUILD_PYTHON", "it needs CMake 3.20, and Python 3.11 with its headers"),
    COMMAND: ("MILLPOND_BUILD_CLI", "it needs zlib's headers"),
}
HOOK_PYTORCH = """
import shutil, os, sys
try:
    import torch
except ImportError as error:
    sys.exit(f"lacking: it needs PyTorch ({error})")
if not torch.version.cuda or not torch.cuda.device_count():
    sys.exit(f"lacking: PyTorch {torch.__version__} has no CUDA device")
if not shutil.which((os.environ.get("CXX") or "c++").split()[0]):
    sys.exit("lacking: it needs a C++ compiler")
import millpond
millpond.install("torch")
"""


class Build:
    def __init__(self, folder: Path, jobs: int, flags: list[str]) -> None:
        self.folder, self._jobs, self._flags = folder, jobs, flags
        self.lacks: dict[str, str] = {}  # for a part, what this machine would need to have it
        self._parts: dict[str, concurrent.futures.Future[Ended]] = {}
        self._builder = concurrent.futures.ThreadPoolExecutor(1)

    @property
    def environment(self) -> dict[str, str]:
        """For Python to find this build of the package."""
        path = [str(self.folder / "python"), os.environ.get("PYTHONPATH")]
        return {
            "MILLPOND_BUILD": str(self.folder),
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "PYTHONUNBUFFERED": "1",
        }

    def _configure(self, *flags: str) -> Ended:
        return process.run(["cmake", "-S", ROOT, "-B", self.folder, *flags], SECONDS)

    def configure(self) -> Ended:
        """Starts from what needs only a C compiler."""
        return self._configure(
            *(f"-D{option}=OFF" for option, _ in OPTIONAL.values()),
            f"-DPython_EXECUTABLE={sys.executable}",
            "-DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON",
            *self._flags,
        )

    def _make(self, part: str) -> Ended:
        if part == HOOK:
            return self._compile_hook()
        if part in OPTIONAL:
            option, lack = OPTIONAL[part]
            if self._configure(f"-D{option}=ON").status != 0:
                self.lacks[part] = lack
                return self._configure(f"-D{option}=OFF")
        command = ["cmake", "--build", self.folder, "--parallel", self._jobs, "--target", part]
        return process.run(command, SECONDS)

    def _compile_hook(self) -> Ended:
        """Its first use compiles it, which should count against no test's time limit."""
        ended = self._parts[PACKAGE].result()
        if PACKAGE in self.lacks:
            self.lacks[HOOK] = self.lacks[PACKAGE]
        elif ended.status == 0:
            command = [sys.executable, "-c", HOOK_PYTORCH]
            ended = process.run(command, SECONDS, environment=self.environment)
            if lack := re.search("^lacking: (.*)", ended.output, re.M):
                self.lacks[HOOK] = lack[1]
        return ended

    def start(self, *parts: str) -> None:
        for part in parts:
            if part not in self._parts:
                self._parts[part] = self._builder.submit(self._make, part)

    def wait(self, part: str, seconds: float) -> Ended:
        try:
            return self._parts[part].result(max(seconds, 0))
        except concurrent.futures.TimeoutError:
            return Ended(None, "", max(seconds, 0))
