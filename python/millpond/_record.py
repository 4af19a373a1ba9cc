"""Tags, and recording."""

import atexit
import contextlib
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator
from types import CodeType, FrameType

from millpond import _core
from millpond._errors import UnavailableError
from millpond._pool import TinyArrays


@contextlib.contextmanager
def tag(name: str) -> Iterator[None]:
    """Names the memory that this thread allocates meanwhile. Tags nest, as "outer/inner".

    The main thread's tag also reaches the threads that have none, such as autograd's.
    """
    TinyArrays.stop()
    is_main = threading.current_thread() is threading.main_thread()
    outer = _core.tag_swap(0, False)
    try:
        inner = _core.tag_create(outer, name)
        _core.tag_swap(inner, False)
        if is_main:
            _core.tag_swap(inner, True)
        yield
    finally:
        _core.tag_swap(outer, False)
        if is_main:
            _core.tag_swap(outer, True)


_LIBRARIES = (sysconfig.get_path("stdlib"), os.path.dirname(__file__), "<frozen")
_origins: dict[tuple[CodeType, int], int] = {}


def _is_programs(frame: FrameType) -> bool:
    path = frame.f_code.co_filename
    return not path.startswith(_LIBRARIES) and "-packages/" not in path


def _origin() -> int:
    """The innermost line of the program's own, or failing that of any library."""
    innermost = frame = sys._getframe().f_back
    while frame and not _is_programs(frame):
        frame = frame.f_back
    frame = frame or innermost
    if frame is None:
        return 0
    key = (frame.f_code, frame.f_lineno)
    if key not in _origins:
        place = f"{frame.f_code.co_filename[-200:]}:{frame.f_lineno} ({frame.f_code.co_name[:40]})"
        _origins[key] = _core.tag_create(0, place.encode(errors="replace").decode())
    return _origins[key]


def _stop() -> None:
    with contextlib.suppress(UnavailableError):  # a full disk has had its warning
        _core.record_stop()


def start(path: str | os.PathLike[str], *, lines: bool) -> None:
    """Records until the process exits."""
    TinyArrays.stop()
    _core.record_start(os.fsencode(path), _origin if lines else None)
    atexit.register(_stop)  # while threads can still ask for their lines


@contextlib.contextmanager
def record(path: str | os.PathLike[str], *, lines: bool = False) -> Iterator[None]:
    """Records every pool to a file, for `millpond replay` and `millpond report`.

    With `lines`, each block also gets the Python line that made it, at a few microseconds each.
    """
    start(path, lines=lines)
    try:
        yield
    finally:
        atexit.unregister(_stop)
        _stop()


class Steps:
    """Whether the program marks its own steps, in place of its optimizers."""

    by_hand = False


def step() -> None:
    """Marks the start of the next iteration in a recording. PyTorch's optimizers do so too."""
    Steps.by_hand = True
    _core.record_step()
