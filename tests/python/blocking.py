"""Work that does not end by itself, and signals for the calls that wait for it."""

import contextlib
import ctypes
import os
import signal

import pytest


@contextlib.contextmanager
def busy(stream):
    """Like a long kernel, and unlike a wait for an event, this is work that a pool waits for."""
    if stream.device == "host":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        semaphore = ctypes.c_void_p(libc.malloc(64))  # it may have to outlive the interpreter
        library = ctypes.CDLL("libmillpond.so.0")
        unwrap = ctypes.pythonapi.PyCapsule_GetPointer
        unwrap.restype = ctypes.c_void_p
        handle = ctypes.c_void_p(unwrap(ctypes.py_object(stream._handle), b"millpond.stream"))
        libc.sem_init(semaphore, 0, 0)
        assert library.pond_stream_launch(handle, libc.sem_wait, semaphore) == 0
        yield
        libc.sem_post(semaphore)
    else:
        double = ctypes.CDLL("libmillpond-double.so")
        double.double_stall.restype = ctypes.c_void_p
        stall = ctypes.c_void_p(double.double_stall(0, ctypes.c_void_p(stream.native)))
        yield
        double.double_resume(stall)
    stream.synchronize()


# Sends a signal to a task once the main thread of its parent sleeps, however loaded the machine is.
SENDER = """
sleep 0.02
until grep -q '^State:.S' /proc/$PPID/status; do sleep 0.01; done
kill -$1 $2
"""


def send_soon(number=signal.SIGINT, thread=None):
    """By another process, since a hook may wait with the GIL held."""
    receiver = thread.native_id if thread else os.getpid()
    os.posix_spawnp("sh", ["sh", "-c", SENDER, "sh", str(int(number)), str(receiver)], os.environ)


def assert_interrupted(call, *args, thread=None):
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        send_soon(thread=thread)
        call(*args)
