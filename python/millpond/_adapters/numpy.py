"""NumPy's data handler."""

import contextvars
import importlib
from typing import Any

import numpy

from millpond import _numpy
from millpond._errors import UnavailableError
from millpond._pool import TinyArrays
from millpond._verdict import last_verdict


def _hook_every_context() -> None:
    variable = next(each for each in contextvars.copy_context() if each.name == "current_allocator")
    default = contextvars.Context().run(variable.get)
    if not _numpy.make_default(variable, type(variable).__basicsize__, default):
        raise UnavailableError("On this Python, NumPy could be hooked in this thread only.")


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


def install(named: bool) -> str:
    version = tuple(int(part) for part in numpy.__version__.split(".")[:2])
    if version < (1, 22):
        raise UnavailableError(f"NumPy {numpy.__version__} has no data handlers; 1.22 has.")
    core = "numpy._core" if version >= (2, 0) else "numpy.core"
    _numpy.prepare(importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API)
    TinyArrays.flush()
    _hook_every_context()
    _explain_failures(importlib.import_module(f"{core}._exceptions")._ArrayMemoryError)
    return "arrays"
