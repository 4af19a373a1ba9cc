"""Sizes as people write them."""

import math
import os

from millpond import _core
from millpond._errors import InvalidArgumentError

Size = int | str


def to_bytes(size: Size, whole: int) -> int:
    """Reads 1073741824, "1.5 GiB", or a percentage of `whole` such as "80%"."""
    if not isinstance(size, str):
        if size < 0:
            raise InvalidArgumentError(f"{size} is not a number of bytes")
        return int(size)
    try:
        if not size.strip().endswith("%"):
            return _core.parse_size(size)
        percent = float(size.strip()[:-1])
    except ValueError as error:
        raise InvalidArgumentError(str(error)) from None
    if math.isnan(percent) or not 0 <= percent <= 100:
        raise InvalidArgumentError(f"'{size}' is not a percentage from 0 to 100")
    return int(whole * percent / 100)


def host_memory(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int:
    """The machine's RAM, or the lowest limit of the control groups that this process is in."""
    return _core.host_memory(os.fsencode(groups), os.fsencode(root))
