"""Giving addresses back when the program limits them.

The library learns of a new limit only at a later call. The program may need the room sooner, for a
thread or a mapping of its own.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

from millpond import _imports, _wrapping
from millpond._pool import trim


def _limit_and_trim(theirs: Callable[..., Any], *args: Any) -> Any:
    """Both setrlimit() and prlimit() end with a resource and its limits, when they set those."""
    result = theirs(*args)
    resource = sys.modules["resource"]
    if not isinstance(args[-1], int) and args[-2] in (resource.RLIMIT_AS, resource.RLIMIT_DATA):
        trim("host")
    return result


def _stand_in() -> None:
    for name in ("setrlimit", "prlimit"):
        _wrapping.replace(sys.modules["resource"], name, _limit_and_trim)


@functools.cache
def watch() -> None:
    _imports.after_import("resource", _stand_in)
