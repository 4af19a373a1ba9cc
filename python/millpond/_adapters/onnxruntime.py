"""ONNX Runtime's shared CPU allocator, for the sessions that are created from now on."""

import contextlib
import ctypes
import functools
import os
from typing import Any

import onnxruntime

from millpond._errors import UnavailableError
from millpond._paths import get_library_dir

_SETTING = "session.use_env_allocators"


def _opt_sessions_in() -> None:
    initialise = onnxruntime.InferenceSession.__init__

    @functools.wraps(initialise)
    def on_the_pool(
        self: Any, path_or_bytes: Any, sess_options: Any = None, *args: Any, **kwargs: Any
    ) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        chosen = None
        with contextlib.suppress(RuntimeError):
            chosen = options.get_session_config_entry(_SETTING)
        if chosen is None:
            options.add_session_config_entry(_SETTING, "1")
        initialise(self, path_or_bytes, options, *args, **kwargs)

    onnxruntime.InferenceSession.__init__ = on_the_pool


def install(named: bool) -> str:
    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise UnavailableError(f"ONNX Runtime {onnxruntime.__version__} is too old; 1.23 will do.")
    path = os.path.join(get_library_dir(), "onnxruntime_plugin.so")
    register = ctypes.CDLL(path).millpond_register
    register.restype = ctypes.c_char_p
    onnxruntime.register_execution_provider_library("millpond", path)
    if failure := register():
        raise UnavailableError(f"Cannot hook ONNX Runtime: {failure.decode(errors='replace')}")
    _opt_sessions_in()
    return "the CPU memory of new sessions"
