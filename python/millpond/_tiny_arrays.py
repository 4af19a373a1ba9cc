"""The NumPy hook's cache of tiny blocks."""

import os
import sys

from millpond import _numpy


class TinyArrays:
    """The few freed blocks that the NumPy hook keeps, which a pool counts as live."""

    keeping = not os.environ.get("MILLPOND_RECORD") and not os.environ.get("MILLPOND_DEBUG")
    keeping &= getattr(sys, "_is_gil_enabled", lambda: True)()

    @classmethod
    def flush(cls) -> None:
        _numpy.keep(cls.keeping)

    @classmethod
    def stop(cls) -> None:
        """From now on each block matters, for its tag or in a recording."""
        if cls.keeping:
            cls.keeping = False
            cls.flush()
