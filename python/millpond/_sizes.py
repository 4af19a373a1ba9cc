"""Sizes as people write them."""

import contextlib
import math
import os
import re
from pathlib import Path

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


def _group_folders(top: Path, group: str) -> list[Path]:
    """A group's folder and its parents'. A container may see only the end of the group's path."""
    parts = Path(group).parts[1:]
    start = next((i for i in range(len(parts)) if top.joinpath(*parts[i:]).is_dir()), 0)
    return [top.joinpath(*parts[start:end]) for end in range(start, len(parts) + 1)]


def _numbers(file: Path, pattern: str = r"^(\d+)$") -> list[int]:
    try:
        return [int(found) for found in re.findall(pattern, file.read_text(), re.MULTILINE)]
    except OSError:
        return []


def host_memory(groups: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int:
    """The machine's RAM, or the lowest limit of the control groups that this process is in."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):
        for line in os.fsdecode(Path(groups).read_bytes()).splitlines():
            controllers, _, group = line.partition(":")[2].partition(":")
            if not controllers:  # version 2. Above `high` the kernel all but stops the process.
                for folder in _group_folders(Path(root), group):
                    limits += _numbers(folder / "memory.max") + _numbers(folder / "memory.high")
            elif "memory" in controllers.split(","):  # a hidden parent's limit shows in `stat`
                for folder in _group_folders(Path(root, "memory"), group):
                    limits += _numbers(folder / "memory.limit_in_bytes")
                    limits += _numbers(folder / "memory.stat", r"^hierarchical_memory_limit (\d+)")
    return min(filter(None, limits))
