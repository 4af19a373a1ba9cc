"""A memory resource for each of RMM's devices. RMM passes the stream of each call."""

import sys
from typing import Any

import rmm

from millpond._adapters.gpu import pool_of, stream_of
from millpond._pool import default_pool

_MOST_GPUS = 64  # counting them would start the driver, which a later fork would not survive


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
    for ordinal in range(_MOST_GPUS):
        rmm.mr.set_per_device_resource(ordinal, _resource(ordinal))
    return "each device's memory resource"
