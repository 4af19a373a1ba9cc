"""Pools, and the default one of each device."""

import builtins
import os
import sys
from typing import TYPE_CHECKING, NamedTuple, Self

from millpond import _core, _limits, _numpy, _verdict
from millpond._buffer import Buffer
from millpond._errors import InvalidArgumentError
from millpond._sizes import Size, to_bytes
from millpond._stream import Stream

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Stats(NamedTuple):
    """A pool's figures at one instant."""

    live_bytes: int
    peak_live_bytes: int
    committed_bytes: int
    peak_committed_bytes: int
    limit_bytes: int
    reserved_bytes: int
    bookkeeping_bytes: int
    live_blocks: int
    allocations: int
    failures: int
    moved_bytes: int
    stream_waits: int
    thread_waits: int
    headroom_bytes: int


class Block(NamedTuple):
    """A live block. Its tag and its library may be ""."""

    address: int
    nbytes: int
    tag: str
    library: str


def _native(stream: Stream | None) -> "_core.Stream | None":
    return stream._handle if stream else None


class TinyArrays:
    """The few freed blocks that the NumPy hook keeps, which a pool counts as live."""

    keeping = not os.environ.get("MILLPOND_RECORD") and not os.environ.get("MILLPOND_DEBUG")
    keeping &= getattr(sys, "_is_gil_enabled", lambda: True)()

    @classmethod
    def flush(cls) -> None:
        _numpy.keep(cls.keeping)

    @classmethod
    def stop(cls) -> None:
        """From now on each block matters, for its tag or in a recording."""
        if cls.keeping:
            cls.keeping = False
            cls.flush()


class Pool:
    """Blocks of one device's memory. Where a stream is None, it is the device's default one.

    With `plain_regions` each block lies in one allocation of the driver's, as legacy CUDA IPC and
    some MPI libraries need. Idle memory between live blocks can then not be moved or given back.
    """

    def __init__(
        self, device: str = "host", limit: Size | None = None, *, plain_regions: bool = False
    ) -> None:
        opened = _core.device_open(device)
        self._adopt(opened, _core.pool_create(opened, plain_regions))
        self.set_limit(limit)

    def _adopt(self, device: "_core.Device", handle: "_core.Pool", pinned: bool = False) -> Self:
        self._handle = handle
        self.device, _, _, _, capacity = _core.device_info(device)
        self._capacity = _core.host_memory() if pinned or self.device == "host" else capacity
        return self

    def stats(self) -> Stats:
        """Its figures now."""
        TinyArrays.flush()
        return Stats(*_core.pool_stats(self._handle))

    def reset_peaks(self) -> None:
        """Starts both peaks again from the present."""
        TinyArrays.flush()
        _core.pool_reset_peaks(self._handle)

    def explain(self) -> _verdict.Verdict:
        """Accounts for every byte that it holds. Print the result."""
        TinyArrays.flush()
        return _verdict.read(self._handle)

    def blocks(self) -> list[Block]:
        """All the live ones, by address."""
        TinyArrays.flush()
        return [Block(*fields) for fields in _core.pool_blocks(self._handle)]

    def trim(self, keep: Size = 0) -> None:
        """Returns idle memory at once, until at most `keep` of it remains."""
        TinyArrays.flush()
        _core.pool_trim(self._handle, to_bytes(keep, self._capacity))

    def set_limit(self, limit: Size | None) -> None:
        """Caps what it holds, as bytes, "24GiB" or "80%". None removes the cap."""
        size = self._cap(limit)
        if default_pools.get(self.device) is self:
            _limits.note(self.device, size)

    def _cap(self, limit: Size | None) -> int:
        size = 0 if limit is None else to_bytes(limit, self._capacity)
        if limit is not None and size == 0:
            raise InvalidArgumentError("A limit of nothing fits nothing; None removes the limit.")
        TinyArrays.flush()
        _core.pool_set_limit(self._handle, size)
        return size

    def set_headroom(self, headroom: Size) -> None:
        """Leaves this much of a GPU free, for NCCL, cuDNN and kernels."""
        _core.pool_set_headroom(self._handle, to_bytes(headroom, self._capacity))

    def set_idle_time(self, seconds: float | None) -> None:
        """On the host, returns pages that are not needed within this time. None is never."""
        if seconds is not None and not 0 < seconds < 1e9:
            raise InvalidArgumentError(f"{seconds} is not a positive number of seconds.")
        milliseconds = 0 if seconds is None else max(1, round(seconds * 1000))
        _core.pool_set_idle_time(self._handle, milliseconds)

    def alloc(self, size: int, stream: Stream | None = None, *, library: str = "") -> int:
        """The address of a raw block, for the work that is queued on `stream` from now on."""
        label = _core.tag_library(library) if library else 0
        return _core.pool_alloc(self._handle, size, _native(stream), label)

    def free(self, address: int, stream: Stream | None = None) -> None:
        """Frees a raw block, after the work now queued on `stream`."""
        _core.pool_free(self._handle, address, _native(stream))

    def record_use(self, address: int, stream: Stream | None) -> None:
        """Notes that another stream's work uses a raw block too."""
        _core.pool_record_use(self._handle, address, _native(stream))

    def buffer(
        self, shape: str, data: "ReadableBuffer | None" = None, stream: Stream | None = None
    ) -> Buffer:
        """A buffer of a shape such as "f32[2,3]": a copy of `data`, or else uninitialised."""
        stream = stream or Stream.borrow(self.device)
        contents = () if data is None else (data,)
        return Buffer(_core.buffer_create(self._handle, shape, stream._handle, *contents))

    def tuple(self, *elements: Buffer, stream: Stream | None = None) -> Buffer:
        """A tuple that shares these buffers."""
        stream = stream or Stream.borrow(self.device)
        handles = builtins.tuple(element._handle for element in elements)
        return Buffer(_core.buffer_tuple(self._handle, handles, stream._handle))

    def __repr__(self) -> str:
        return f"<millpond.Pool on {self.device}>"


default_pools: dict[str, Pool] = {}


def _take_limit(pool: Pool, limit: str) -> None:
    try:
        pool._cap(limit)
    except ValueError as error:
        raise InvalidArgumentError(f"MILLPOND_LIMIT: {error}") from None


def limit_everywhere(limit: str) -> None:
    """Keeps a new value of MILLPOND_LIMIT, and gives it to the pools that are open already."""
    if limit in ("", _limits.Everywhere.limit):
        return
    pools = dict(default_pools)
    for name in pools.keys() - _limits.asked.keys():
        _take_limit(pools[name], limit)
    _limits.Everywhere.limit = limit
    _limits.check_all()


def _restore_limit(pool: Pool, pinned: bool) -> None:
    """The library has read the environment, which may no longer say what was asked for."""
    if not pinned and pool.device in _limits.asked:  # by the process that started this one
        pool.set_limit(_limits.asked[pool.device] or None)
    elif limit := _limits.everywhere():
        _take_limit(pool, limit)


def default_pool(device: str = "host", *, pinned: bool = False) -> Pool:
    """The pool that all the hooked libraries share on a device, or its pool of pinned memory."""
    if not isinstance(device, str):
        raise TypeError(f'A device is a name such as "host" or "cuda:0", not {device!r}.')
    suffix = "/pinned" if pinned else ""
    pool = default_pools.get(device + suffix)
    if pool is None:
        opened = _core.device_open(device)
        name = _core.device_info(opened)[0] + suffix
        if name in default_pools:
            return default_pools[name]
        fresh = Pool.__new__(Pool)._adopt(opened, _core.pool_default(opened, pinned), pinned)
        _restore_limit(fresh, pinned)
        pool = default_pools.setdefault(name, fresh)
    return pool


def stats(device: str = "host") -> Stats:
    """The figures of a device's default pool."""
    return default_pool(device).stats()


def explain(device: str = "host") -> _verdict.Verdict:
    """Accounts for every byte of a device's default pool, by tag and by library."""
    return default_pool(device).explain()


def trim(device: str | None = None) -> None:
    """Returns idle memory at once: of one device's default pool, or of all that are in use."""
    for pool in [default_pool(device)] if device else list(default_pools.values()):
        pool.trim()


def set_limit(limit: Size | None, device: str = "host") -> None:
    """Caps a device's default pool, as bytes, "24GiB" or "80%". None removes the cap."""
    default_pool(device).set_limit(limit)


def set_headroom(headroom: Size, device: str = "cuda:0") -> None:
    """Leaves this much of a GPU free, for NCCL, cuDNN and kernels."""
    default_pool(device).set_headroom(headroom)


def set_idle_time(seconds: float | None) -> None:
    """Sets the time within which the host's unneeded pages go back. None is never."""
    default_pool().set_idle_time(seconds)
