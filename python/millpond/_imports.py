"""Running a function just after a module's import, wherever the module turns out to be."""

import functools
import importlib.abc
import os
import sys
import threading
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import ModuleType

_awaited: dict[str, Callable[[], None]] = {}
_loading: set[str] = set()  # through a _Loader
_arriving: dict[str, tuple[Callable[[], None], int]] = {}  # the action, and the thread that runs it
_interrupted: dict[str, ModuleType] = {}  # loaded, but a fork left their actions unfinished


def _arrive(module: str) -> None:
    if module in sys.modules and (action := _awaited.pop(module, None)):
        _arriving[module] = action, threading.get_ident()
        try:
            action()
        except BaseException:  # the import fails, and may be tried again
            _awaited[module] = action
            raise
        finally:
            _arriving.pop(module, None)


def _after_fork() -> None:
    """An import whose thread was running our action never ends in the child, and another would
    wait for it. So it is withdrawn; the next finds the module loaded, and runs the action."""
    for module, (action, thread) in list(_arriving.items()):
        if thread != threading.get_ident():
            del _arriving[module]
            _awaited[module] = action
            if getattr(getattr(sys.modules.get(module), "__spec__", None), "_initializing", False):
                _interrupted[module] = sys.modules.pop(module)
                sys.modules["_frozen_importlib"]._module_locks.pop(module, None)


os.register_at_fork(after_in_child=_after_fork)


class _Loader(importlib.abc.Loader):
    """Stands in for a module's own loader until that has run."""

    def __init__(self, loader: importlib.abc.Loader) -> None:
        self._loader = loader

    def __getattr__(self, attribute: str) -> object:
        return getattr(self._loader, attribute)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return _interrupted.get(spec.name) or self._loader.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._loader
        if module.__spec__:
            module.__spec__.loader = self._loader
        _loading.add(module.__name__)
        try:
            if not _interrupted.pop(module.__name__, None):
                self._loader.exec_module(module)
        finally:
            _loading.discard(module.__name__)
        _arrive(module.__name__)


class _UnfinishedSpec(ModuleSpec):
    """The spec of a module whose import began without a _Loader. Python marks its end here."""

    def __setattr__(self, attribute: str, value: object) -> None:
        super().__setattr__(attribute, value)
        if attribute == "_initializing" and not value:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            _arrive(self.name)


def _follow(module: str) -> bool:
    """Follows an import that began without our finder. Says whether it has ended already."""
    if module in _loading or (found := sys.modules.get(module)) is None:
        return False
    if type(found).__name__ == "_LazyModule":  # reading any attribute would load it
        spec = object.__getattribute__(found, "__spec__")
        if not isinstance(spec.loader, _Loader):
            spec.loader = _Loader(spec.loader)
        return False
    spec = getattr(found, "__spec__", None)
    if not getattr(spec, "_initializing", False):
        return True
    if type(spec) is ModuleSpec:
        spec.__class__ = _UnfinishedSpec
    return False


class _Finder(importlib.abc.MetaPathFinder, threading.local):
    is_asking = False  # other finders, which may ask this one in turn

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        for module in list(_awaited):  # a finder ahead of this one may have found it
            _follow(module)
        if fullname not in _awaited or self.is_asking:
            return None
        self.is_asking = True
        try:
            finders = [each for each in sys.meta_path if hasattr(each, "find_spec")]
            specs = (each.find_spec(fullname, path, target) for each in finders)
            spec = next(filter(None, specs), None)
        finally:
            self.is_asking = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader)
        return spec


_finder = _Finder()


@functools.cache
def _watch_files() -> None:
    """A program can load a file with no finder, as by spec_from_file_location()."""

    def create_module(loader: importlib.abc.Loader, spec: ModuleSpec) -> None:
        if spec.name in _awaited and spec.loader is loader:
            spec.loader = _Loader(loader)

    for loader in (SourceFileLoader, SourcelessFileLoader):
        loader.create_module = create_module  # type: ignore[method-assign, assignment]


def after_import(module: str, action: Callable[[], None]) -> None:
    """Runs `action` now if the module has been imported, and otherwise when it has."""
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    _watch_files()
    _awaited[module] = action
    if _follow(module):
        _arrive(module)


def cancel(module: str) -> None:
    _awaited.pop(module, None)
