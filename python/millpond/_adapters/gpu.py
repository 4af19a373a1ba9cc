"""What the hooks of CuPy, Numba and RMM share."""

import contextlib

from millpond import _core
from millpond._errors import OutOfMemoryError
from millpond._locks import new_lock
from millpond._pool import default_pool


class Hook:
    """One library's way into a GPU's default pool; see hook.h.

    Streams are native handles, and None is any stream at all.
    """

    def __init__(self, library: str, ordinal: int, pinned: bool) -> None:
        self.pool = default_pool(f"cuda:{ordinal}", pinned=pinned)
        self._handle = _core.hook_create(self.pool._handle, _core.tag_library(library))
        self._limit = 0
        self._lacks_peers = not pinned

    def _allow_peers(self) -> None:
        """These libraries turn peer access on unseen, and that leaves out mapped pages."""
        with contextlib.suppress(OutOfMemoryError):  # behind a gate, on a driver that would wait
            _core.device_allow_peers(_core.device_open(self.pool.device))
            self._lacks_peers = False

    def allocate(self, size: int, stream: int | None, *, for_any_stream: bool = False) -> int:
        """Arrays that only garbage holds are given up before a request fails."""
        if self._lacks_peers:
            self._allow_peers()
        return _core.hook_alloc(self._handle, size, stream, for_any_stream)

    def free(self, address: int, *streams: int | None) -> None:
        """It takes effect after the work now queued on at most two streams, which must exist."""
        _core.hook_free(self._handle, address, *streams)

    def may_wait(self, stream: int | None = None) -> None:
        """For where the library's own allocator would have waited for the GPU."""
        _core.hook_may_wait(self._handle, stream)

    def set_limit(self, limit: int) -> None:
        if limit != self._limit:
            _core.hook_set_limit(self._handle, limit)
            self._limit = limit

    def trim(self) -> None:
        _core.hook_trim(self._handle)


_hooks: dict[tuple[str, int, bool], Hook] = {}
_lock = new_lock()


def hook_of(library: str, ordinal: int, *, pinned: bool = False) -> Hook:
    key = library, ordinal, pinned
    if key not in _hooks:
        with _lock:
            if key not in _hooks:
                _hooks[key] = Hook(*key)
    return _hooks[key]
