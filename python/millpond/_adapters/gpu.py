"""What the hooks of CuPy, Numba and RMM share."""

import functools
import gc
import time

from millpond._errors import OutOfMemoryError
from millpond._pool import Pool, default_pool
from millpond._stream import Stream

_HEADROOM_SECONDS = 0.02
_checked: dict[int, float] = {}


def pool_of(ordinal: int) -> Pool:
    """A GPU's default pool, for a request. Now and then this restores its headroom."""
    pool, now = default_pool(f"cuda:{ordinal}"), time.monotonic()
    if now - _checked.get(ordinal, 0) > _HEADROOM_SECONDS:
        _checked[ordinal] = now
        pool.set_headroom(pool.stats().headroom_bytes)
    return pool


def allocate(pool: Pool, size: int, stream: Stream | None, library: str) -> int:
    """Arrays that only garbage holds are given up before a request fails."""
    try:
        return pool.alloc(size, stream, library=library)
    except OutOfMemoryError:
        if not gc.collect():
            raise
    return pool.alloc(size, stream, library=library)


@functools.lru_cache(maxsize=256)
def stream_of(device: str, native: int) -> Stream:
    """Whichever stream has this handle at the time of each call."""
    return Stream.borrow(device, native)
