"""Holding up a stream, on the double or on a real GPU."""

import contextlib

import millpond


@contextlib.contextmanager
def stalled(native, device="cuda:0"):
    """The stream's later work waits until the end of the block."""
    go = millpond.Event()
    millpond.Stream.borrow(device, native).wait(go)
    try:
        yield
    finally:
        go.complete()
