"""NumPy's data handler."""

import functools
import importlib
import threading
from typing import Any

import numpy

from millpond import _numpy
from millpond._errors import UnavailableError
from millpond._pool import TinyArrays
from millpond._verdict import last_verdict


def _hook_new_threads() -> None:
    """The handler is a context variable, which a new thread does not inherit."""
    start = threading.Thread.start

    @functools.wraps(start)
    def start_on_the_pool(self: threading.Thread) -> None:
        run = self.run

        def run_on_the_pool() -> None:
            del self.run  # or the two would keep each other alive
            _numpy.activate()
            run()

        self.run = run_on_the_pool  # type: ignore[method-assign]
        start(self)

    threading.Thread.start = start_on_the_pool  # type: ignore[method-assign]


def _explain_failures(error_class: Any) -> None:
    """A handler can only return NULL, so the verdict joins the exception that NumPy then makes."""
    initialise = error_class.__init__

    def initialise_with_verdict(self: Any, *args: Any) -> None:
        initialise(self, *args)
        verdict = last_verdict()
        self.verdict = verdict if verdict and verdict.requested_bytes == self._total_size else None

    describe = error_class.__str__
    error_class.__init__ = initialise_with_verdict
    error_class.__str__ = lambda self: (
        describe(self) + (f"\n{self.verdict}" if self.verdict else "")
    )


def install() -> str:
    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    if version < (1, 22):
        raise UnavailableError(f"NumPy {numpy.__version__} has no data handlers; 1.22 has.")
    core = "numpy._core" if version >= (2, 0) else "numpy.core"
    _numpy.prepare(importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API)
    _numpy.activate()
    TinyArrays.flush()
    _hook_new_threads()
    _explain_failures(importlib.import_module(f"{core}._exceptions")._ArrayMemoryError)
    return "arrays"
