"""The run option that shrinks ONNX Runtime's arenas, which fails on an allocator that is not one.

For a session on the pool, the CPU is taken out of the option's list and the pool is trimmed
instead. ONNX Runtime logs a warning whenever an option is changed, so the option is kept here until
a run shows which kind of session it is for.
"""

import functools
import inspect
import re
import weakref
from collections.abc import Callable
from typing import Any

import onnxruntime

from millpond._locks import new_lock
from millpond._pool import default_pool

_KEY = "memory.enable_memory_arena_shrinkage"

# By id(), since a subclass may have no hash.
pooled_sessions: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_wanted: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()  # by RunOptions
_lock = new_lock()
_add = onnxruntime.RunOptions.add_run_config_entry
_get = onnxruntime.RunOptions.get_run_config_entry


def _add_entry(options: Any, key: str, value: str) -> None:
    if key == _KEY and isinstance(value, str):
        _wanted[options] = value
    else:
        _add(options, key, value)


def _get_entry(options: Any, key: str) -> str:
    return (key == _KEY and _wanted.get(options)) or str(_get(options, key))


def _given(options: Any) -> str:
    try:
        return str(_get(options, _KEY))
    except RuntimeError:
        return ""


def _prepare(options: Any, session: Any) -> bool:
    """Gives the options the list that suits their session. Says whether to trim the pool."""
    if options not in _wanted:  # it may be older than the hook
        _wanted.setdefault(options, _given(options))
    if not (wanted := _wanted[options]) and not _given(options):
        return False
    arenas = wanted.split(";")
    if id(session) in pooled_sessions:
        arenas = [each for each in arenas if not re.fullmatch("cpu(:0+)?", each)]
    given = ";".join(arenas)
    with _lock:
        if _given(options) != given:
            _add(options, _KEY, given)
    return given != wanted


def _trimming(run: Callable[..., Any]) -> Callable[..., Any]:
    position = list(inspect.signature(run).parameters).index("run_options") - 1

    @functools.wraps(run)
    def run_and_trim(self: Any, *args: Any, **kwargs: Any) -> Any:
        options = args[position] if position < len(args) else kwargs.get("run_options")
        if not isinstance(options, onnxruntime.RunOptions) or not _prepare(options, self):
            return run(self, *args, **kwargs)
        try:
            return run(self, *args, **kwargs)
        finally:
            default_pool().trim()

    return run_and_trim


def install() -> None:
    onnxruntime.RunOptions.add_run_config_entry = _add_entry
    onnxruntime.RunOptions.get_run_config_entry = _get_entry
    session = onnxruntime.InferenceSession
    for name, method in inspect.getmembers(session, inspect.isfunction):
        if name.startswith("run") and "run_options" in inspect.signature(method).parameters:
            setattr(session, name, _trimming(method))
