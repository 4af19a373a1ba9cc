"""Hooking libraries, now or when they are first imported."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
import threading
import warnings
from collections.abc import Sequence
from types import ModuleType

from millpond._errors import Error, InvalidArgumentError, UnavailableError
from millpond._pool import default_pool
from millpond._record import start_from_environment

# For each name: the module whose import makes it hookable, and the adapter's module and function.
_LIBRARIES = {
    "numpy": ("numpy", "numpy", "install"),
    "torch": ("torch", "torch", "install"),
    "torch.cpu": ("torch", "torch", "install_cpu"),
    "onnxruntime": ("onnxruntime", "onnxruntime", "install"),
    "cupy": ("cupy", "cupy", "install"),
    "numba": ("numba.cuda", "numba", "install"),
    "rmm": ("rmm", "rmm", "install"),
}

_lock = threading.RLock()
hooked: dict[str, str] = {}
_awaited: dict[str, str] = {}  # names, by their module


def _hook(name: str) -> None:
    module, adapter, function = _LIBRARIES[name]
    _awaited.pop(module, None)
    try:
        importlib.import_module(module)
    except ImportError as error:
        raise UnavailableError(f"Cannot hook {name}, which does not import: {error}") from error
    install = getattr(importlib.import_module(f"millpond._adapters.{adapter}"), function)
    with _lock:
        if name not in hooked:
            hooked[name] = install()


def _hook_or_warn(name: str) -> None:
    """Nobody asked for this one by name, so the program goes on without it."""
    try:
        _hook(name)
    except Error as error:
        warnings.warn(f"millpond: {error}", RuntimeWarning, stacklevel=3)


class _Loader(importlib.abc.Loader):
    """Stands in for a module's own loader until that has run."""

    def __init__(self, loader: importlib.abc.Loader, name: str) -> None:
        self._loader, self._name = loader, name

    def __getattr__(self, attribute: str) -> object:
        return getattr(self._loader, attribute)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> ModuleType | None:
        return self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if module.__name__ in _awaited:
            _hook_or_warn(self._name)


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname not in _awaited:
            return None
        specs = (
            each.find_spec(fullname, path, target) for each in sys.meta_path if each is not self
        )
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, _awaited[fullname])
        return spec


_finder = _Finder()


def install(*names: str) -> dict[str, str]:
    """Puts libraries on each device's default pool, and says what it hooked in each.

    The names are "numpy", "torch" (or "torch.cpu", which leaves CUDA alone), "onnxruntime", "cupy",
    "numba" and "rmm". One that cannot be hooked raises an error. With no names, each that is
    present is hooked, at its import if that is still to come, and a failure is only a warning.
    Calling it again, or after arrays exist, is safe.
    """
    for name in names:
        if not isinstance(name, str) or name not in _LIBRARIES:
            raise InvalidArgumentError(f"Cannot hook {name!r}; only {', '.join(_LIBRARIES)}.")
    start_from_environment()
    default_pool()
    for name in names:
        _hook(name)
    if names:
        return {name: hooked[name] for name in names}

    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for name, (module, _, _) in _LIBRARIES.items():
        if name in hooked or "." in name:
            continue
        if module in sys.modules:
            _hook_or_warn(name)
        elif importlib.util.find_spec(module.partition(".")[0]):
            _awaited[module] = name
    return dict.fromkeys(_awaited.values(), "when it is imported") | hooked
