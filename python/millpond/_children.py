"""Keeping a limit in the Python processes that this one starts, or saying that it is not kept."""

import functools
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any

from millpond import _imports, _limits
from millpond._notices import insist

STARTUP = os.path.join(os.path.dirname(__file__), "_startup")


class Inheritance:
    """Travels with each process of `multiprocessing` that is not forked. While there is a limit,
    unpickling it there calls `function` with what `arguments` gave here."""

    def __init__(self, function: Callable[..., Any], arguments: Callable[[], Any]) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        is_limited = os.environ.get("MILLPOND_LIMIT") or any(_limits.asked.values())
        return (self._function, self._arguments()) if is_limited else (bool, ())

    def pass_on(self) -> None:
        def attach() -> None:
            sys.modules["multiprocessing.process"].current_process()._config["millpond"] = self

        _imports.after_import("multiprocessing.process", attach)


def _why_unlimited(command: list[str], environment: Mapping[Any, Any]) -> str:
    if not command or not re.fullmatch(r"python[\d.]*t?", os.path.basename(command[0])):
        return ""
    words = iter(command[1:])
    for word in words:
        flags, last = re.match(r"(?:-([^-cmWX]*)(.?))?", word).groups()  # type: ignore[union-attr]
        if flags is None:  # the script
            break
        if found := re.search("[EIS]", flags):
            return f"-{found[0]}"
        if last in ("c", "m"):
            break
        if word[-1] == last and last in ("W", "X"):
            next(words, None)
    settings = {os.fsdecode(name): os.fsdecode(value) for name, value in environment.items()}
    if STARTUP not in settings.get("PYTHONPATH", "").split(os.pathsep):
        return "another PYTHONPATH"
    return "" if settings.get("MILLPOND_LIMIT") else "no MILLPOND_LIMIT"


def _check_subprocesses() -> None:
    popen = sys.modules["subprocess"].Popen
    start = popen.__init__

    @functools.wraps(start)
    def start_and_check(self: Any, *args: Any, **kwargs: Any) -> None:
        start(self, *args, **kwargs)
        if isinstance(self.args, str):
            command = self.args.split()
        else:
            command = [*map(os.fsdecode, self.args)] if isinstance(self.args, list | tuple) else []
        environment = kwargs.get("env")
        if reason := _why_unlimited(command, os.environ if environment is None else environment):
            insist(f"The limit does not cover a Python process that was started with {reason}.")

    popen.__init__ = start_and_check


@functools.cache
def watch_subprocesses() -> None:
    """The launcher reaches other processes through their environment, which a program can clear."""
    _imports.after_import("subprocess", _check_subprocesses)
