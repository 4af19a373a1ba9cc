"""A memory resource for each of RMM's devices. RMM passes the stream of each call."""

import sys
from typing import Any

import rmm

from millpond._adapters.gpu import pool_of, stream_of
from millpond._pool import default_pool


def _resource(ordinal: int) -> Any:
    def allocate(size: int, stream: Any) -> int:
        pool = pool_of(ordinal)
        return pool.alloc(size, stream_of(pool.device, stream.__cuda_stream__()[1]), library="rmm")

    def free(address: int, size: int, stream: Any, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            pool = default_pool(f"cuda:{ordinal}")
            pool.free(address, stream_of(pool.device, stream.__cuda_stream__()[1]))

    return rmm.mr.CallbackMemoryResource(allocate, free)


def install() -> str:
    try:
        count = rmm._cuda.gpu.getDeviceCount()
    except RuntimeError:  # there is no driver
        count = 0
    for ordinal in range(count):
        rmm.mr.set_per_device_resource(ordinal, _resource(ordinal))
    return f"the memory resources of {count} devices"
