"""Pools and their statistics."""

from typing import NamedTuple

from millpond import _core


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


def stats(device: str = "host") -> Stats:
    """The figures of a device's default pool."""
    return Stats(*_core.pool_stats(_core.pool_default(_core.device_open(device))))


def trim(device: str = "host") -> None:
    """Returns idle memory."""
    _core.pool_trim(_core.pool_default(_core.device_open(device)), 0)


def set_limit(limit: int | str | None, device: str = "host") -> None:
    """Caps the memory that a device's default pool holds; None removes the cap."""
    size = _core.parse_size(limit) if isinstance(limit, str) else limit or 0
    _core.pool_set_limit(_core.pool_default(_core.device_open(device)), size)
