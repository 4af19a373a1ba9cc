"""Where the C library is, for building against it."""

import os

from millpond import _core


def get_include() -> str:
    """The folder to give a compiler for `#include <millpond/millpond.h>`."""
    return os.path.join(os.path.dirname(_core.__file__), "include")


def get_library_dir() -> str:
    """The folder to give a linker for `-lmillpond`.

    What is linked so needs no run path if it is loaded after `import millpond`.
    """
    return os.path.join(os.path.dirname(_core.__file__), "lib")
