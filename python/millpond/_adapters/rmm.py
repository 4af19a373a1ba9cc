"""A memory resource for each of RMM's devices.

RMM passes a stream, but its default resource is cudaMalloc() and cudaFree(), whose memory is safe
on any. So a freed block serves again only after all the device's work.
"""

import _thread
import functools
import importlib
import sys
import threading
from typing import Any

import rmm

from millpond import _limits
from millpond._adapters import require_version
from millpond._adapters.gpu import hook_of
from millpond._errors import FailedPreconditionError

_MOST_GPUS = 64  # counting them would start the driver, which a later fork would not survive
_REPLACED = "RMM has been given another memory resource."


@functools.cache  # for good, since RMM's C++ side does not hold the callbacks
def _resource(ordinal: int) -> Any:
    def allocate(size: int, stream: Any) -> int:
        native = stream.__cuda_stream__()[1]
        return hook_of("rmm", ordinal).allocate(size, native, for_any_stream=True)

    def free(address: int, size: int, stream: Any, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            hook = hook_of("rmm", ordinal)
            hook.free(address)
            try:
                hook.may_wait(stream.__cuda_stream__()[1])
            except KeyboardInterrupt:  # this callback cannot raise, so it comes again afterwards
                threading.Timer(0.01, _thread.interrupt_main).start()

    return rmm.mr.CallbackMemoryResource(allocate, free)


def _is_on_pool(ordinal: int) -> bool:
    """Adaptors, such as those for statistics and logging, lead to the resource that they wrap."""
    resource = rmm.mr.get_per_device_resource(ordinal)
    while hasattr(resource, "get_upstream"):
        resource = resource.get_upstream()
    return any(resource is _resource(each) for each in range(_MOST_GPUS))


def _why_outside() -> str:
    return "" if all(map(_is_on_pool, range(_MOST_GPUS))) else _REPLACED


def _before_reinitialize() -> None:
    """The probe is replaced, as looking resources up would enter them in RMM's emptied table."""
    _limits.watch("rmm", lambda: "rmm.reinitialize() gives RMM another memory resource.")
    _limits.check("rmm")


@functools.cache
def _watch_resources() -> None:
    rmm.register_reinitialize_hook(_before_reinitialize)
    modules = rmm.mr, importlib.import_module("rmm.pylibrmm.memory_resource")
    for function in ("set_per_device_resource", "set_current_device_resource"):
        _limits.check_after("rmm", function, *modules)


def install(named: bool) -> str:
    require_version("RMM", rmm.__version__, (25, 12))  # whose streams have __cuda_stream__
    resources = map(rmm.mr.get_per_device_resource, range(_MOST_GPUS))
    if not named and any(type(each) is not rmm.mr.CudaMemoryResource for each in resources):
        raise FailedPreconditionError(_REPLACED)
    _watch_resources()
    for ordinal in range(_MOST_GPUS):
        rmm.mr.set_per_device_resource(ordinal, _resource(ordinal))
    _limits.watch("rmm", _why_outside)
    return "each device's memory resource"
