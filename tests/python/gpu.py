"""Holding up a stream, on the double or on a real GPU."""

import contextlib
import os

import millpond

MIB = 1 << 20
DRIVER_MAY_WAIT = any(map(os.environ.get, ["MILLPOND_DOUBLE_WAITS", "MILLPOND_REAL_GPU"]))


def make_room(device, pinned):
    """Leaves idle memory for small and large blocks, which any stream can have."""
    pool = millpond.default_pool(device, pinned=pinned)
    for block in [pool.alloc(size) for size in (MIB // 2, 132 * MIB)]:
        pool.free(block)
    millpond.Stream.borrow(device).synchronize()
    pool.explain()


@contextlib.contextmanager
def stalled(native, device="cuda:0"):
    """The stream's later work waits until the end of the block."""
    if DRIVER_MAY_WAIT:  # then no pool can grow behind a gate
        make_room(device, pinned=False)
        make_room(device, pinned=True)
    go = millpond.Event()
    millpond.Stream.borrow(device, native).wait(go)
    try:
        yield
    finally:
        go.complete()
