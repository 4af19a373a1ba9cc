"""ONNX Runtime's shared CPU allocator, for the sessions that are created from now on."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Callable
from typing import Any

import onnxruntime

from millpond import _limits
from millpond._adapters import onnxruntime_shrinkage, require_version
from millpond._errors import FailedPreconditionError, UnavailableError
from millpond._paths import get_library_dir

_SETTING = "session.use_env_allocators"
_REPLACED = "ONNX Runtime has been given another shared allocator."

# A model whose one output is a constant, as a protocol buffer.
_MODEL = (
    b"\x08\x08\x42\x02\x10\x0d"  # IR version 8, operator set 13
    b"\x3a\x1b\x12\x01g"  # the graph "g"
    b"\x2a\x0b\x10\x01\x42\x01x\x4a\x04\0\0\0\0"  # its initializer "x", a float of 0
    b"\x62\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"  # its output "x", a tensor of floats
)


class _Outside:
    """Why ONNX Runtime has memory outside the pool, if it has."""

    new_sessions = ""
    some_session = ""


_add = onnxruntime.SessionOptions.add_session_config_entry
_get = onnxruntime.SessionOptions.get_session_config_entry

# Options cannot be copied, nor an entry removed. These are the ones, by id(), whose entry is ours.
# The program does not see it, and it is turned off if the shared allocator is no longer the pool.
_opted_in: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()


def _setting(options: Any) -> str | None:
    try:
        return str(_get(options, _SETTING))
    except RuntimeError:
        return None


def _add_entry(options: Any, key: str, value: str) -> None:
    was_ours = key == _SETTING and _opted_in.pop(id(options), None)
    if not was_ours or _setting(options) != value:  # ONNX Runtime logs each overwriting
        _add(options, key, value)


def _get_entry(options: Any, key: str) -> str:
    is_ours = key == _SETTING and id(options) in _opted_in
    return str(_get(onnxruntime.SessionOptions() if is_ours else options, key))


def _opt_in(options: Any) -> bool:
    """Says whether the choice was ours to make."""
    if id(options) not in _opted_in and _setting(options) is not None:
        return False
    wanted = "0" if _Outside.new_sessions else "1"
    if (_setting(options) or "0") != wanted:
        _add(options, _SETTING, wanted)
        _opted_in[id(options)] = options
    return True


def _opt_sessions_in() -> None:
    create = onnxruntime.InferenceSession._create_inference_session  # also for set_providers()

    @functools.wraps(create)
    def on_the_pool(self: Any, *args: Any, **kwargs: Any) -> None:
        self._sess_options = self._sess_options or onnxruntime.SessionOptions()
        is_ours = isinstance(self._sess_options, onnxruntime.SessionOptions) and _opt_in(
            self._sess_options
        )
        create(self, *args, **kwargs)
        options = self.get_session_options()  # a model can bring its own
        if is_ours:
            _opted_in[id(options)] = options
        onnxruntime_shrinkage.pooled_sessions.pop(id(self), None)
        if _Outside.new_sessions:
            return
        if _setting(options) == "1":
            onnxruntime_shrinkage.pooled_sessions[id(self)] = self
        else:
            _Outside.some_session = f"A session of ONNX Runtime has {_SETTING} off."
            _limits.check("onnxruntime")

    onnxruntime.InferenceSession._create_inference_session = on_the_pool
    onnxruntime.SessionOptions.add_session_config_entry = _add_entry
    onnxruntime.SessionOptions.get_session_config_entry = _get_entry


def _has_shared_arena() -> bool:
    """ONNX Runtime cannot be asked. But a session with no arena of its own can shrink one only if
    the program has registered it."""
    options, shrink = onnxruntime.SessionOptions(), onnxruntime.RunOptions()
    options.enable_cpu_mem_arena, options.intra_op_num_threads = False, 1
    options.log_severity_level = shrink.log_severity_level = 4
    options.add_session_config_entry(_SETTING, "1")
    shrink.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    for options.use_per_session_threads in (True, False):  # the program may have global threads
        with contextlib.suppress(Exception):
            session = onnxruntime.capi._pybind_state.InferenceSession(options, _MODEL, False, False)
            session.initialize_session(["CPUExecutionProvider"], [{}], set())
            session.run(["x"], {}, shrink)
            return True
    return False


def _giving_way(register: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(register)
    def register_theirs(*args: Any, **kwargs: Any) -> None:
        register(*args, **kwargs)
        provider = args[0] if args and isinstance(args[0], str) else "CPUExecutionProvider"
        if provider == "CPUExecutionProvider":
            _Outside.new_sessions = _REPLACED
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
    if not named and _has_shared_arena():
        raise FailedPreconditionError(_REPLACED)
    if failure := _load_plugin().millpond_register():
        raise UnavailableError(f"Cannot hook ONNX Runtime: {failure.decode(errors='replace')}")
    _wrap_calls()
    _Outside.new_sessions = _Outside.some_session = ""
    _limits.watch("onnxruntime", lambda: _Outside.new_sessions or _Outside.some_session)
    return "the CPU memory of new sessions"
