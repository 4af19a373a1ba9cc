"""One module for each library. Its install() hooks that, and says what it hooked.

`named` is whether the user asked for the library by name. If not, an allocator that the program has
chosen for it is left in place.
"""

import re

from millpond._errors import UnavailableError


def require_version(library: str, version: str, oldest: tuple[int, int]) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
        raise UnavailableError(
            f"{library} {version} is too old to hook; {oldest[0]}.{oldest[1]} will do."
        )
