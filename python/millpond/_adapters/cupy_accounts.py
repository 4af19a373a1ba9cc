"""What CuPy's own pool does around each block: it counts it, keeps its limit and calls its hooks.

`own_pool` is the pool that CuPy started with. It keeps the limit, and older arrays.
"""

import collections
import gc
import sys
import threading
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda.memory_hook import get_memory_hooks

from millpond._pool import default_pool

_UNIT = 512  # in which CuPy counts

# Takes a size and a device's ordinal. The block has a `ptr`, and is freed with its last reference.
NewBlock = Callable[[int, int], Any]

_used: dict[int, int] = collections.defaultdict(int)  # by device
_lock = threading.RLock()  # a finalizer may run under it


def used_bytes(own_pool: Any) -> int:
    return _used[cupy.cuda.runtime.getDevice()] + int(own_pool.used_bytes())


def _charge(ordinal: int, size: int, own_pool: Any) -> bool:
    limit = own_pool.get_limit()
    with _lock:
        if limit and used_bytes(own_pool) + size > limit:
            return False
        _used[ordinal] += size
        return True


def _refund(ordinal: int, size: int) -> None:
    with _lock:
        _used[ordinal] -= size


def _call_hooks(method: str, **row: int) -> None:
    for hook in list(get_memory_hooks().values()):
        getattr(hook, method)(**row)


class _Memory(cupy.cuda.UnownedMemory):  # type: ignore[misc]
    identity = "Memory"  # by which CuPy tells a pool's device memory from managed memory
    block = None
    counted = 0

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        _refund(self.device_id, self.counted)
        if get_memory_hooks():
            row = {"device_id": self.device_id, "mem_size": self.counted, "mem_ptr": self.ptr}
            _call_hooks("free_preprocess", **row, pmem_id=id(self))
            self.block = None
            _call_hooks("free_postprocess", **row, pmem_id=id(self))


def _take(size: int, counted: int, ordinal: int, own_pool: Any, new_block: NewBlock) -> Any:
    if size == 0:
        return cupy.cuda.Memory(0)
    if not _charge(ordinal, counted, own_pool):
        gc.collect()
        if not _charge(ordinal, counted, own_pool):
            used, limit = used_bytes(own_pool), own_pool.get_limit()
            raise cupy.cuda.memory.OutOfMemoryError(counted, used, limit)
    try:
        block = new_block(size, ordinal)
    except BaseException:
        _refund(ordinal, counted)
        raise
    memory = _Memory(block.ptr, size, None, ordinal)
    memory.block, memory.counted = block, counted
    return memory


def malloc(size: int, own_pool: Any, new_block: NewBlock) -> Any:
    ordinal, counted = cupy.cuda.runtime.getDevice(), -(-size // _UNIT) * _UNIT
    if not get_memory_hooks():
        return cupy.cuda.MemoryPointer(_take(size, counted, ordinal, own_pool, new_block), 0)

    pool, row = default_pool(f"cuda:{ordinal}"), {"device_id": ordinal, "mem_size": counted}
    held, address, identifier = pool.stats().committed_bytes, 0, 0
    _call_hooks("malloc_preprocess", **row, size=size)
    try:
        memory = _take(size, counted, ordinal, own_pool, new_block)
        address, identifier = memory.ptr, id(memory)
        if pool.stats().committed_bytes > held:  # these two are for requests that reach the driver
            _call_hooks("alloc_preprocess", **row)
            _call_hooks("alloc_postprocess", **row, mem_ptr=address)
    finally:
        _call_hooks("malloc_postprocess", **row, size=size, mem_ptr=address, pmem_id=identifier)
    return cupy.cuda.MemoryPointer(memory, 0)
