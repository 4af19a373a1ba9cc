"""Locks that a forked child can take, whatever the parent's other threads were doing."""

import os
import threading


def new_lock() -> "threading.RLock":
    """It is reentrant, since a finalizer may run under it, and lives as long as the process."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
