"""What CuPy's own pool does around each block: it counts it, keeps its limit and calls its hooks.

`own_pool` is the pool that CuPy started with. It keeps the limit, and older arrays.
"""

import collections
import gc
import sys
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda.memory_hook import get_memory_hooks

from millpond._locks import new_lock
from millpond._pool import default_pool

_UNIT = 512  # in which CuPy counts

# Takes a size and a device's ordinal. The block has a `ptr`, and is freed with its last reference.
NewBlock = Callable[[int, int], Any]

_used: dict[int, int] = collections.defaultdict(int)  # by device
_freed: dict[int, int] = collections.defaultdict(int)  # what CuPy's own pool would have cached
_lock = new_lock()


def used_bytes(own_pool: Any) -> int:
    return _used[cupy.cuda.runtime.getDevice()] + int(own_pool.used_bytes())


def _cached(ordinal: int) -> int:
    """Of what CuPy has freed, other libraries may have taken some, or a trim."""
    if _freed[ordinal]:
        stats = default_pool(f"cuda:{ordinal}").stats()
        with _lock:
            _freed[ordinal] = min(_freed[ordinal], stats.committed_bytes - stats.live_bytes)
    return _freed[ordinal]


def free_bytes(own_pool: Any) -> int:
    cached = _cached(cupy.cuda.runtime.getDevice()) + int(own_pool.free_bytes())
    limit = int(own_pool.get_limit())
    return min(cached, max(limit - used_bytes(own_pool), 0)) if limit else cached


def forget_freed() -> None:
    _freed[cupy.cuda.runtime.getDevice()] = 0


def _charge(ordinal: int, size: int, own_pool: Any) -> bool:
    limit = own_pool.get_limit()
    with _lock:
        if limit and used_bytes(own_pool) + size > limit:
            return False
        _used[ordinal] += size
        if size <= _freed[ordinal]:
            _freed[ordinal] -= size
        return True


def _refund(ordinal: int, size: int, *, was_served: bool) -> None:
    with _lock:
        _used[ordinal] -= size
        _freed[ordinal] += size * was_served


def _call_hooks(method: str, **row: int) -> None:
    for hook in list(get_memory_hooks().values()):
        getattr(hook, method)(**row)


class _Memory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    identity = "Memory"  # by which CuPy tells a pool's device memory from managed memory
    ptr: int
    block = None
    counted = 0

    def free(self) -> None:
        address, self.ptr = self.ptr, 0
        if not address:
            return
        _refund(self.device_id, self.counted, was_served=True)
        if not get_memory_hooks():
            self.block = None
            return
        row = {"device_id": self.device_id, "mem_size": self.counted, "mem_ptr": address}
        _call_hooks("free_preprocess", **row, pmem_id=id(self))
        self.block = None
        _call_hooks("free_postprocess", **row, pmem_id=id(self))

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            self.free()


def _grow(size: int, counted: int, ordinal: int, new_block: NewBlock) -> Any:
    """CuPy's own pool calls these two around a request that its cache cannot serve."""
    row, address = {"device_id": ordinal, "mem_size": counted}, 0
    _call_hooks("alloc_preprocess", **row)
    try:
        block = new_block(size, ordinal)
        address = block.ptr
    finally:
        _call_hooks("alloc_postprocess", **row, mem_ptr=address)
    return block


def _take(size: int, counted: int, ordinal: int, own_pool: Any, new_block: NewBlock) -> Any:
    if size == 0:
        return cupy.cuda.Memory(0)
    grows = get_memory_hooks() and counted > _cached(ordinal)
    if not _charge(ordinal, counted, own_pool):
        gc.collect()
        if not _charge(ordinal, counted, own_pool):
            used, limit = used_bytes(own_pool), own_pool.get_limit()
            raise cupy.cuda.memory.OutOfMemoryError(counted, used, limit)
    try:
        block = _grow(size, counted, ordinal, new_block) if grows else new_block(size, ordinal)
    except BaseException:
        _refund(ordinal, counted, was_served=False)
        raise
    memory = _Memory(block.ptr, size, None, ordinal)
    memory.block, memory.counted = block, counted
    return memory


def malloc(size: int, own_pool: Any, new_block: NewBlock) -> Any:
    ordinal, counted = cupy.cuda.runtime.getDevice(), -(-size // _UNIT) * _UNIT
    if not get_memory_hooks():
        return cupy.cuda.MemoryPointer(_take(size, counted, ordinal, own_pool, new_block), 0)

    row, address, identifier = {"device_id": ordinal, "mem_size": counted}, 0, 0
    _call_hooks("malloc_preprocess", **row, size=size)
    try:
        memory = _take(size, counted, ordinal, own_pool, new_block)
        address, identifier = memory.ptr, id(memory)
    finally:
        _call_hooks("malloc_postprocess", **row, size=size, mem_ptr=address, pmem_id=identifier)
    return cupy.cuda.MemoryPointer(memory, 0)
