"""PyTorch's CPU, CUDA and pinned allocators, and its optimizers' steps."""

import ctypes
import functools
import os
import warnings
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from millpond import _core, _shims
from millpond._errors import FailedPreconditionError
from millpond._pool import default_pool
from millpond._record import Steps

_leader: "weakref.ref[Any] | None" = None


def _mark_step(optimizer: Any, *_: object) -> None:
    """Of several optimizers only the first marks steps, for as long as it lives."""
    global _leader
    if _leader is None or _leader() is None:
        _leader = weakref.ref(optimizer)
    if _leader() is optimizer and not Steps.by_hand:
        _core.record_step()


@ctypes.CFUNCTYPE(None, ctypes.c_int)  # type: ignore[untyped-decorator]
def _prepare_gpu(ordinal: int) -> None:
    default_pool(f"cuda:{ordinal}")


def shims() -> list[str]:
    """Those that this build of PyTorch can use."""
    return ["cpu", "cuda"] if torch.version.cuda else ["cpu"]


def _has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@functools.cache
def _hook_cpu() -> None:
    _shims.install("cpu")

    def mark_step(optimizer: Any, *_: object) -> None:
        if not torch.compiler.is_compiling():
            _mark_step(optimizer)

    register_optimizer_step_post_hook(mark_step)


def install_cpu(named: bool) -> str:
    _hook_cpu()
    return "CPU tensors"


def install(named: bool) -> str:
    if "cuda" not in shims() or not _has_driver():
        return install_cpu(named)
    if torch.cuda.is_initialized():
        raise FailedPreconditionError(
            "PyTorch has already initialised CUDA, so its allocator cannot be changed. Call "
            'millpond.install() before the first use of CUDA, or install("torch.cpu").'
        )
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") not in ("", "0"):
        raise FailedPreconditionError(
            "PYTORCH_NO_CUDA_MEMORY_CACHING is set, and millpond cannot turn caching off. Look for "
            'bugs with MILLPOND_DEBUG=1, or install("torch.cpu").'
        )
    for variable in filter(os.environ.get, ["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"]):
        message = f"millpond: {variable} has no effect, as PyTorch's own allocator is not in use."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    _hook_cpu()
    _shims.install("cuda", _prepare_gpu)
    return "CPU, CUDA and pinned tensors"
