"""The processes of `multiprocessing`: giving them a limit, and ending a run that cannot have it."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, NoReturn

from millpond import _imports, _limits

_ENDS_THE_RUN = 202  # a worker's exit status


class Inheritance:
    """Travels with each process of `multiprocessing` that is not forked. While there is a limit,
    unpickling it there calls `function` with what `arguments` gave here."""

    def __init__(self, function: Callable[..., Any], arguments: Callable[[], Any]) -> None:
        self._function, self._arguments = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        is_limited = _limits.everywhere() or any(_limits.asked.values())
        return (self._function, self._arguments()) if is_limited else (bool, ())

    def pass_on(self) -> None:
        def attach() -> None:
            sys.modules["multiprocessing.process"].current_process()._config["millpond"] = self

        _imports.after_import("multiprocessing.process", attach)


def end_the_run() -> NoReturn:
    """Exits with status 2. A worker has its parent do so too, as a pool would only replace it."""
    process = sys.modules.get("multiprocessing.process")
    is_worker = process and (
        process.parent_process() or getattr(process.current_process(), "_inheriting", False)
    )
    if not is_worker and threading.current_thread() is threading.main_thread():
        sys.exit(2)
    for worker in process.active_children() if process else ():
        worker.terminate()
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stdout.flush()
    os._exit(_ENDS_THE_RUN if is_worker else 2)


def _watch_exit_codes() -> None:
    process = sys.modules["multiprocessing.process"].BaseProcess
    read = process.exitcode.fget

    def exitcode(worker: Any) -> Any:
        if (status := read(worker)) == _ENDS_THE_RUN:
            end_the_run()
        return status

    process.exitcode = property(exitcode)


@functools.cache
def end_with_any_worker() -> None:
    _imports.after_import("multiprocessing.context", _watch_exit_codes)
