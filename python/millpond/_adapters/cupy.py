"""CuPy's device and pinned allocators.

CuPy's hook passes no stream. A block belongs to the stream that was current when it was allocated,
as in CuPy's own pool, and its free also waits for the one that is current then.
"""

import sys
import threading
from typing import Any

import cupy

from millpond._adapters.gpu import pool_of, stream_of
from millpond._errors import FailedPreconditionError, OutOfMemoryError
from millpond._pool import Pool, default_pool
from millpond._stream import Stream

_PER_THREAD = 2


def _allocate(pool: Pool, size: int, stream: Stream | None) -> int:
    try:
        return pool.alloc(size, stream, library="cupy")
    except OutOfMemoryError as error:
        stats = pool.stats()
        theirs = cupy.cuda.memory.OutOfMemoryError(size, stats.live_bytes, stats.limit_bytes)
        theirs.args = (f"{theirs}\n{error}",)
        theirs.verdict = error.verdict
        raise theirs from None


class _Block:
    """Holds its stream's object, whose collection would destroy the stream."""

    ptr = 0

    def __init__(self, size: int, ordinal: int) -> None:
        self._pool, self._ordinal = pool_of(ordinal), ordinal
        self._stream, self._thread = (
            cupy.cuda.get_current_stream(ordinal),
            threading.current_thread(),
        )
        self.ptr = _allocate(self._pool, size, stream_of(self._pool.device, self._stream.ptr))

    def _can_name_its_stream(self, current: Any) -> bool:
        if self._stream.ptr == _PER_THREAD:
            return self._thread is threading.current_thread()
        is_foreign = isinstance(self._stream, cupy.cuda.ExternalStream)
        return not is_foreign or current is self._stream

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not self.ptr or is_finalizing():
            return
        pool, current = self._pool, cupy.cuda.get_current_stream(self._ordinal)
        try:
            if not self._can_name_its_stream(current):
                cupy.cuda.Device(self._ordinal).synchronize()
            elif current.ptr != self._stream.ptr:
                pool.record_use(self.ptr, stream_of(pool.device, self._stream.ptr))
            pool.free(self.ptr, stream_of(pool.device, current.ptr))
        except FailedPreconditionError:
            pass  # in a forked child; or in a capture, whose graph may use the block for good


class _PinnedBlock:
    """CuPy itself keeps this alive until the copies from it have ended."""

    ptr = 0

    def __init__(self, size: int) -> None:
        self._pool = default_pool(f"cuda:{cupy.cuda.runtime.getDevice()}", pinned=True)
        self.size, self.ptr = size, _allocate(self._pool, size, None)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if self.ptr and not is_finalizing():
            self._pool.free(self.ptr)


def _allocate_on_device(size: int) -> Any:
    ordinal = cupy.cuda.runtime.getDevice()
    if size == 0:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0)
    block = _Block(size, ordinal)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.ptr, size, block, ordinal), 0)


def install() -> str:
    cupy.cuda.set_allocator(_allocate_on_device)
    cupy.cuda.set_pinned_memory_allocator(
        lambda size: cupy.cuda.PinnedMemoryPointer(_PinnedBlock(size), 0)
    )
    return "device and pinned arrays"
