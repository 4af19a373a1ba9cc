"""The default pools that are open, as handles, and the limits that they are given.

The library takes a default pool's settings from the environment when it makes the pool. This
module adds what the environment may not say by then: see _limits.py.
"""

from typing import NamedTuple

from millpond import _core, _limits
from millpond._errors import InvalidArgumentError
from millpond._sizes import Size, to_bytes
from millpond._tiny_arrays import TinyArrays


class RawPool(NamedTuple):
    """A pool of the library's, with its device's name and what a percentage is a part of."""

    handle: "_core.Pool"
    device: str
    capacity: int

    @classmethod
    def of(cls, handle: "_core.Pool", device: "_core.Device", pinned: bool = False) -> "RawPool":
        name, *_, capacity = _core.device_info(device)
        return cls(handle, name, _core.host_memory() if pinned or name == "host" else capacity)

    def set_limit(self, limit: Size | None) -> int:
        """Returns it in bytes, or 0 for none."""
        size = 0 if limit is None else to_bytes(limit, self.capacity)
        if limit is not None and size == 0:
            raise InvalidArgumentError("A limit of nothing fits nothing; None removes the limit.")
        TinyArrays.flush()
        _core.pool_set_limit(self.handle, size)
        return size


opened: dict[str, RawPool] = {}  # by names such as "cuda:0" and "cuda:0/pinned"


def _take_limit(pool: RawPool, limit: str) -> None:
    try:
        pool.set_limit(limit)
    except ValueError as error:
        raise InvalidArgumentError(f"MILLPOND_LIMIT: {error}") from None


def limit_everywhere(limit: str) -> None:
    """Keeps a new value of MILLPOND_LIMIT, and gives it to the pools that are open already."""
    if limit in ("", _limits.Everywhere.limit):
        return
    pools = dict(opened)
    for name in pools.keys() - _limits.asked.keys():
        _take_limit(pools[name], limit)
    _limits.Everywhere.limit = limit
    _limits.check_all()


def open_pool(device: str, pinned: bool = False) -> RawPool:
    """A device's default pool, or its default pool of pinned memory."""
    suffix = "/pinned" if pinned else ""
    if device + suffix in opened:
        return opened[device + suffix]
    handle = _core.device_open(device)
    name = _core.device_info(handle)[0] + suffix
    if name in opened:
        return opened[name]
    pool = RawPool.of(_core.pool_default(handle, pinned), handle, pinned)
    if name in _limits.asked:  # by the process that started this one
        pool.set_limit(_limits.asked[name] or None)
    elif limit := _limits.everywhere():
        _take_limit(pool, limit)
    return opened.setdefault(name, pool)
