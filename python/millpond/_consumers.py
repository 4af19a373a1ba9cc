"""The streams that DLPack's consumers name.

A deleter may run after the consumer's stream is gone, so it has to wait for the whole device. That
can ruin another library's capture. It is spared where the stream is known to last: PyTorch never
destroys its own, and one of CuPy's lives while its object is held.
"""

import functools
import sys
from typing import Any

from millpond._stream import Stream

_PER_THREAD = 2


@functools.lru_cache(maxsize=64)
def _keep(device: str, native: int, owner: Any) -> Stream:
    stream = Stream.borrow(device, native, long_lived=True)
    vars(stream)["owner"] = owner  # which therefore outlives the import
    return stream


def stream_of(device: str, native: int) -> Stream:
    platform, _, ordinal = device.partition(":")
    if platform == "cuda" and native > _PER_THREAD:
        torch, cupy = sys.modules.get("torch.cuda"), sys.modules.get("cupy.cuda")
        if torch and torch.is_initialized():
            current = torch.current_stream(int(ordinal))
            if current.cuda_stream == native != current.stream_id:  # an external one's id is that
                return _keep(device, native, None)
        if cupy:
            current = cupy.get_current_stream(int(ordinal))
            if current.ptr == native and not isinstance(current, cupy.ExternalStream):
                return _keep(device, native, current)
    return Stream.borrow(device, native)
