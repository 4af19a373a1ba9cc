"""What a user must hear, though the program goes on."""

import contextlib
import sys
import warnings
from types import FrameType

_NOT_THE_PROGRAM = {"millpond", "importlib", "_frozen_importlib", "_frozen_importlib_external"}
_NOT_THE_PROGRAM |= {"contextlib", "subprocess"}
_NOT_THE_PROGRAM |= {"cupy", "numba", "numpy", "onnxruntime", "rmm", "torch"}

_told: set[tuple[str, str, int]] = set()


def _programs_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and str(frame.f_globals.get("__name__")).split(".")[0] in _NOT_THE_PROGRAM:
        frame = frame.f_back
    return frame


def tell(message: str) -> None:
    """An ordinary warning, except that a filter of "error" only has it shown.

    It may come from inside an import that would succeed without millpond.
    """
    frame = _programs_frame()
    place = frame.f_code.co_filename, 0  # with a true line, Python would quote it on a second one
    module = str(frame.f_globals.get("__name__"))
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    try:
        warnings.warn_explicit(f"millpond: {message}", RuntimeWarning, *place, module, registry)
    except RuntimeWarning as warning:
        warnings.showwarning(warning, RuntimeWarning, *place, line="")


def insist(message: str) -> None:
    """Says that a limit does not hold, once for each line of the program that causes it.

    No filter applies. It goes to standard error, and also to whoever has diverted warnings.
    """
    frame = _programs_frame()
    place = frame.f_code.co_filename, frame.f_lineno
    if (message, *place) in _told:
        return
    _told.add((message, *place))
    warning = RuntimeWarning(f"millpond: {message}")
    with contextlib.suppress(AttributeError, OSError, ValueError):  # standard error may be closed
        sys.stderr.write(f"{place[0]}:{place[1]}: RuntimeWarning: {warning}\n")
        sys.stderr.flush()
    outlets = warnings.showwarning, vars(warnings)["_showwarnmsg_impl"]
    if any(getattr(each, "__module__", "") not in ("warnings", "_py_warnings") for each in outlets):
        warnings.showwarning(warning, RuntimeWarning, *place, line="")
