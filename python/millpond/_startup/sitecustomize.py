"""On the path of the processes that `python -m millpond` starts, so that they are hooked too."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    # Another Python may not have the package, and then runs as it would have.
    if importlib.util.find_spec("millpond"):
        importlib.import_module("millpond").install()

    # The environment may have a module of this name of its own.
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)


_start()
