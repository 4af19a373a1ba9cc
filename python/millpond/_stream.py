"""Streams and events."""

from typing import Self

from millpond import _core
from millpond._errors import TimedOutError

_NO_TIMEOUT = 2**64 - 1


class Event:
    """A moment that can be waited for. One that is created directly is completed by hand."""

    def __init__(self, _handle: "_core.Event | None" = None) -> None:
        self._handle = _handle or _core.event_create(None)

    def complete(self, error: str | None = None) -> None:
        """Completes it, once. With an `error`, whoever waits for it gets a DeviceError."""
        _core.event_complete(self._handle, error)

    def done(self) -> bool:
        """Whether it has happened. If it has failed, this raises its error."""
        return _core.event_wait(self._handle, 0)

    def wait(self, timeout: float | None = None) -> None:
        """Blocks until it has happened, or raises TimedOutError after `timeout` seconds."""
        nanoseconds = _NO_TIMEOUT if timeout is None else max(0, int(timeout * 1e9))
        if not _core.event_wait(self._handle, min(nanoseconds, _NO_TIMEOUT)):
            raise TimedOutError(f"The event was not done within {timeout} seconds.")


class Stream:
    """A queue of work on a device, unordered with every other."""

    def __init__(self, device: str = "host") -> None:
        self._adopt(device, None, long_lived=True)

    @classmethod
    def borrow(cls, device: str, native: int = 0, *, long_lived: bool = False) -> Self:
        """Another library's stream, by its handle; 0 is the default stream.

        `long_lived` promises that it outlives this object, which makes frees on it cheaper.
        """
        stream = cls.__new__(cls)
        stream._adopt(device, native, long_lived=long_lived)
        return stream

    def _adopt(self, device: str, native: int | None, *, long_lived: bool) -> None:
        opened = _core.device_open(device)
        self.device: str = _core.device_info(opened)[0]
        self._handle: _core.Stream = (
            _core.stream_create(opened)
            if native is None
            else _core.stream_import(opened, native, long_lived)
        )

    @property
    def native(self) -> int:
        """The driver's handle, such as a CUstream."""
        return _core.stream_native(self._handle)

    def record(self) -> Event:
        """An event that is done when the work now queued has run."""
        return Event(_core.event_create(self._handle))

    def wait(self, other: "Stream | Event") -> None:
        """Makes later work wait for an event, or for the work now queued on another stream."""
        event = other.record() if isinstance(other, Stream) else other
        _core.stream_wait(self._handle, event._handle)

    def synchronize(self) -> None:
        """Blocks until the work now queued has run."""
        _core.stream_synchronize(self._handle)

    def __repr__(self) -> str:
        return f"<millpond.Stream {self.native:#x} on {self.device}>"
