"""What a user must hear, though the program goes on."""

import sys
import warnings

_NOT_THE_PROGRAM = {"millpond", "importlib", "_frozen_importlib", "_frozen_importlib_external"}
_NOT_THE_PROGRAM |= {"contextlib", "subprocess"}
_NOT_THE_PROGRAM |= {"cupy", "numba", "numpy", "onnxruntime", "rmm", "torch"}

_told: set[tuple[str, str, int]] = set()


def tell(message: str) -> None:
    """Shows a warning of one line, once for each line of the program that causes it.

    It goes past the filters of `warnings`, which could hide it or turn it into an exception.
    """
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in _NOT_THE_PROGRAM:
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    if (message, file, line) not in _told:
        _told.add((message, file, line))
        warning = RuntimeWarning(f"millpond: {message}")
        warnings.showwarning(warning, RuntimeWarning, file, line, line="")
