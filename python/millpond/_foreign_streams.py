"""Which of other libraries' streams are sure to last.

A stream that may be gone cannot be named at a free or by a deleter, so its memory has to wait for
the whole device. PyTorch never destroys its own streams, and CuPy's live while they are held.
"""

import functools
import sys
from typing import Any

from millpond._stream import Stream

PER_THREAD = 2  # the highest of CUDA's special handles


def _is_pytorchs_current(ordinal: int, native: int) -> bool:
    torch = sys.modules.get("torch.cuda")
    if not torch or not torch.is_initialized():
        return False
    current = torch.current_stream(ordinal)
    return bool(current.cuda_stream == native != current.stream_id)  # an external one's id is that


def lasts_while_held(cupy_stream: Any, ordinal: int) -> bool:
    """CuPy knows the device of a stream that it made, and not of one from `from_external`."""
    is_external = isinstance(cupy_stream, sys.modules["cupy.cuda"].ExternalStream)
    if not is_external and cupy_stream.device_id >= 0:
        return True
    return cupy_stream.ptr <= PER_THREAD or _is_pytorchs_current(ordinal, cupy_stream.ptr)


@functools.lru_cache(maxsize=64)
def _keep(device: str, native: int, owner: Any) -> Stream:
    stream = Stream.borrow(device, native, long_lived=True)
    vars(stream)["owner"] = owner  # which therefore outlives the import
    return stream


def of_consumer(device: str, native: int) -> Stream:
    """The stream that a DLPack consumer has named."""
    platform, _, ordinal = device.partition(":")
    if platform == "cuda" and native > PER_THREAD:
        if _is_pytorchs_current(int(ordinal), native):
            return _keep(device, native, None)
        if cupy := sys.modules.get("cupy.cuda"):
            current = cupy.get_current_stream(int(ordinal))
            if current.ptr == native and lasts_while_held(current, int(ordinal)):
                return _keep(device, native, current)
    return Stream.borrow(device, native)
