"""On the path of the processes that `python -m millpond` starts, so that they are hooked too.

Any Python may run this, also one that is too old for the package or does not have it.
"""

import importlib
import importlib.util
import os
import sys

_HERE = os.path.dirname(__file__)


def _import_launchers_package() -> None:
    file = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location("millpond", file)
    if spec and spec.loader:
        sys.modules["millpond"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["millpond"])
        except Exception:
            del sys.modules["millpond"]
            raise


def _hook() -> None:
    is_limited = os.environ.get("MILLPOND_LIMIT")
    try:
        if not importlib.util.find_spec("millpond"):
            if not is_limited:
                return
            _import_launchers_package()
        importlib.import_module("millpond._install").install_for_launcher()
    except Exception as error:
        outside = ", and the limit does not cover it" if is_limited else ""
        print(f"millpond: {sys.executable} is left alone{outside}: {error}", file=sys.stderr)


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != _HERE]
    _hook()

    # The environment may have a module of this name of its own.
    ours = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, ours)


_start()
