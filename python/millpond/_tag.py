"""Tags. A thread has one, but its coroutines may enter and leave theirs in any order."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator

from millpond import _core

_outer = contextvars.ContextVar("millpond.tag", default=0)


class _Open(threading.local):
    def __init__(self) -> None:
        self.tags: dict[object, int] = {}  # in the order of entry


_open = _Open()


def _use_latest() -> None:
    latest = next(reversed(_open.tags.values()), 0)
    _core.tag_swap(latest, False)
    if threading.current_thread() is threading.main_thread():
        _core.tag_swap(latest, True)


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Names the memory that this thread allocates meanwhile. Tags nest, as "outer/inner".

    The main thread's tag also reaches the threads that have none, such as autograd's.
    """
    outer, entry, tags = _outer.get(), object(), _open.tags
    tags[entry] = _core.tag_create(outer, name)
    try:
        _outer.set(tags[entry])
        _use_latest()
        yield
    finally:
        del tags[entry]
        _outer.set(outer)
        _use_latest()
