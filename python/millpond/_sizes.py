"""Sizes as people write them."""

from millpond import _core
from millpond._errors import InvalidArgumentError

Size = int | str


def to_bytes(size: Size, whole: int) -> int:
    """Reads 1073741824, "1.5 GiB", or a percentage of `whole` such as "80%"."""
    if isinstance(size, str):
        if "\0" in size:
            raise InvalidArgumentError(f"{size!r} is not a size")
        return _core.parse_size(size, whole)
    if size < 0:
        raise InvalidArgumentError(f"{size} is not a number of bytes")
    return int(size)
