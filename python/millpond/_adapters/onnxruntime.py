"""ONNX Runtime's shared CPU allocator, for the sessions that are created from now on."""

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import onnxruntime

from millpond import _limits
from millpond._adapters import onnxruntime_shrinkage, require_version
from millpond._errors import UnavailableError
from millpond._paths import get_library_dir

_SETTING = "session.use_env_allocators"


class _Outside:
    """Why ONNX Runtime has memory outside the pool, if it has."""

    new_sessions = ""
    some_session = ""


def _setting(options: Any) -> str | None:
    try:
        return str(options.get_session_config_entry(_SETTING))
    except RuntimeError:
        return None


def _opt_sessions_in() -> None:
    initialise = onnxruntime.InferenceSession.__init__

    @functools.wraps(initialise)
    def on_the_pool(
        self: Any, path_or_bytes: Any, sess_options: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        if _Outside.new_sessions:  # opting in would put the session in the program's own arena
            initialise(self, path_or_bytes, sess_options, *args, **kwargs)
            return
        options = sess_options or onnxruntime.SessionOptions()
        if _setting(options) is None:
            options.add_session_config_entry(_SETTING, "1")
        initialise(self, path_or_bytes, options, *args, **kwargs)
        if _setting(self.get_session_options()) == "1":  # a model can bring options of its own
            onnxruntime_shrinkage.pooled_sessions.add(self)
        else:
            _Outside.some_session = f"A session of ONNX Runtime has {_SETTING} off."
            _limits.check("onnxruntime")

    onnxruntime.InferenceSession.__init__ = on_the_pool


def _giving_way(register: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(register)
    def register_theirs(*args: Any, **kwargs: Any) -> None:
        register(*args, **kwargs)
        provider = args[0] if args and isinstance(args[0], str) else "CPUExecutionProvider"
        if provider == "CPUExecutionProvider":
            _Outside.new_sessions = "ONNX Runtime has been given another shared allocator."
            _limits.check("onnxruntime")

    return register_theirs


@functools.cache
def _load_plugin() -> ctypes.CDLL:
    path = os.path.join(get_library_dir(), "onnxruntime_plugin.so")
    plugin = ctypes.CDLL(path)
    plugin.millpond_register.restype = ctypes.c_char_p
    onnxruntime.register_execution_provider_library("millpond", path)
    return plugin


@functools.cache
def _wrap_calls() -> None:
    _opt_sessions_in()
    onnxruntime_shrinkage.install()
    for name in ("create_and_register_allocator", "create_and_register_allocator_v2"):
        setattr(onnxruntime, name, _giving_way(getattr(onnxruntime, name)))


def install(named: bool) -> str:
    require_version("ONNX Runtime", onnxruntime.__version__, (1, 23))
    if failure := _load_plugin().millpond_register():
        raise UnavailableError(f"Cannot hook ONNX Runtime: {failure.decode(errors='replace')}")
    _wrap_calls()
    _Outside.new_sessions = _Outside.some_session = ""
    _limits.watch("onnxruntime", lambda: _Outside.new_sessions or _Outside.some_session)
    return "the CPU memory of new sessions"
