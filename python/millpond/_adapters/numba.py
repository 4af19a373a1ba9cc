"""Numba's memory-manager plugin.

Its hook passes no stream, and Numba's programs expect memory that is safe on any. So a block is
handed out only when all earlier work on it has finished, and its free waits for every stream.
"""

import contextlib
import ctypes
import functools
import importlib
import sys
import weakref
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv import driver

from millpond import _limits
from millpond._adapters.gpu import allocate, pool_of, stream_of
from millpond._errors import FailedPreconditionError, OutOfMemoryError, UnavailableError
from millpond._pool import Pool
from millpond._stream import Stream

_OUT_OF_MEMORY = 2


class _Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    interface_version = 1

    has_external_streams = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._live: dict[object, tuple[Pool, int]] = {}  # an address could recur after a reset

    def initialize(self) -> None:
        """Numba calls this whenever the context becomes current."""

    @functools.cached_property
    def _own_stream(self) -> Stream:
        return Stream(f"cuda:{self.context.device.id}")

    def memalloc(self, size: int) -> Any:
        pool = pool_of(self.context.device.id)
        try:
            address = allocate(pool, size, self._own_stream, "numba")
        except OutOfMemoryError as error:
            theirs = driver.CudaAPIError(_OUT_OF_MEMORY, f"CUDA_ERROR_OUT_OF_MEMORY: {error}")
            theirs.verdict = error.verdict
            raise theirs from None
        self._own_stream.synchronize()  # it has work only if the pool made it wait
        self._live[key := object()] = pool, address
        free = functools.partial(self._free, key)
        return cuda.MemoryPointer(
            weakref.proxy(self.context), ctypes.c_void_p(address), size, finalizer=free
        )

    def reset(self) -> None:
        super().reset()
        for key in list(self._live):
            self._free(key)

    def _free(self, key: object) -> None:
        pool, address = self._live.pop(key, (None, 0))
        if not pool or not address or sys.is_finalizing():
            return
        with contextlib.suppress(FailedPreconditionError):  # in a forked child
            if self.has_external_streams:  # which may be gone, and so cannot be named
                self.context.push()
                self.context.synchronize()
                self.context.pop()
            # Numba's own streams are all of the kind that the default stream waits for.
            stream_of(pool.device, 0).record()
            pool.free(address)

    def get_memory_info(self) -> Any:
        free, total = driver.driver.cuMemGetInfo()
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> NoReturn:
        raise UnavailableError(
            "millpond does not support CUDA IPC. Pass arrays between processes on the host, or "
            "leave Numba out of millpond.install()."
        )


@functools.cache
def _notice_external_streams() -> None:
    wrap = driver.Context.create_external_stream

    def create_external_stream(context: Any, *args: Any, **kwargs: Any) -> Any:
        context.memory_manager.has_external_streams = True
        return wrap(context, *args, **kwargs)

    driver.Context.create_external_stream = create_external_stream


def _chosen_manager() -> str:
    """The module of the manager that new contexts will get, or "" for Numba's own."""
    if driver._memory_manager not in (None, driver.NumbaCUDAMemoryManager):
        return str(driver._memory_manager.__module__)
    setting = driver.config.CUDA_MEMORY_MANAGER
    return "" if driver._memory_manager or setting == "default" else str(setting)


def _why_outside() -> str:
    chosen = _chosen_manager()
    if chosen == __name__ or (chosen == "rmm.allocators.numba" and _limits.is_inside("rmm")):
        return ""
    return "Numba has been given another memory manager."


@functools.cache
def _watch_manager() -> None:
    _limits.check_after("numba", "set_memory_manager", driver, cuda)


def install(named: bool) -> str:
    _watch_manager()
    if not named and (chosen := _chosen_manager()):
        if chosen == "rmm.allocators.numba":
            importlib.import_module("rmm")  # as Numba will; importing it hooks it
        if reason := _why_outside():
            raise FailedPreconditionError(reason)
        _limits.watch("numba", _why_outside)
        return "device arrays, through RMM"
    if any(device.primary_context for device in driver.driver.devices.values()):
        raise FailedPreconditionError(
            "Numba already has a CUDA context, so its memory manager cannot be changed. Call "
            "millpond.install() before the first use of numba.cuda."
        )
    cuda.set_memory_manager(_Manager)
    _notice_external_streams()
    _limits.watch("numba", _why_outside)
    return "device arrays"
