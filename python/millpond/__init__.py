"""One memory pool under NumPy, PyTorch and ONNX Runtime."""

from millpond._core import VERSION as __version__
from millpond._errors import (
    AlreadyExistsError,
    DeviceError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
    TimedOutError,
    UnavailableError,
)
from millpond._paths import get_include, get_library_dir
from millpond._pool import Stats, set_limit, stats, trim

__all__ = [
    "AlreadyExistsError",
    "DeviceError",
    "Error",
    "FailedPreconditionError",
    "InvalidArgumentError",
    "NotFoundError",
    "OutOfMemoryError",
    "Stats",
    "TimedOutError",
    "UnavailableError",
    "__version__",
    "get_include",
    "get_library_dir",
    "set_limit",
    "stats",
    "trim",
]
