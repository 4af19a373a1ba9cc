"""Numba's memory-manager plugin.

Its hook passes no stream, and Numba's programs expect memory that is safe on any. So a freed block
serves again only after all the device's work, as it does after Numba's own cuMemFree().
"""

import ctypes
import functools
import importlib
import sys
import weakref
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv import driver

from millpond import _limits
from millpond._adapters.gpu import Hook, hook_of
from millpond._errors import FailedPreconditionError, OutOfMemoryError, UnavailableError

_OUT_OF_MEMORY = 2


class _Manager(cuda.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    interface_version = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._live: dict[object, tuple[Hook, int]] = {}  # an address could recur after a reset

    def initialize(self) -> None:
        """Numba calls this whenever the context becomes current."""

    def memalloc(self, size: int) -> Any:
        hook = hook_of("numba", self.context.device.id)
        try:
            address = hook.allocate(size, None, unhurried=self.deallocations.is_disabled)
        except OutOfMemoryError as error:
            theirs = driver.CudaAPIError(_OUT_OF_MEMORY, f"CUDA_ERROR_OUT_OF_MEMORY: {error}")
            theirs.verdict = error.verdict
            raise theirs from None
        self._live[key := object()] = hook, address
        free = functools.partial(self._free, key)
        return cuda.MemoryPointer(
            weakref.proxy(self.context), ctypes.c_void_p(address), size, finalizer=free
        )

    def reset(self) -> None:
        super().reset()
        for key in list(self._live):
            self._free(key)

    def _free(self, key: object) -> None:
        hook, address = self._live.pop(key, (None, 0))
        if hook and not sys.is_finalizing():
            hook.free(address)

    def get_memory_info(self) -> Any:
        free, total = driver.driver.cuMemGetInfo()
        return cuda.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> NoReturn:
        raise UnavailableError(
            "millpond does not support CUDA IPC. Pass arrays between processes on the host, or "
            "leave Numba out of millpond.install()."
        )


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
    _limits.watch("numba", _why_outside)
    return "device arrays"
