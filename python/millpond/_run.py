"""Running an unchanged program on the pool. Its settings travel in the environment."""

import argparse
import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import traceback
from importlib.machinery import SourceFileLoader
from types import ModuleType

from millpond import _core, _install, _pool
from millpond._errors import Error, UnavailableError
from millpond._sizes import to_bytes

USAGE = """python -m millpond [OPTIONS] SCRIPT [ARGS...]
       python -m millpond [OPTIONS] -m MODULE [ARGS...]
       python -m millpond build"""


def _summarise(process: int) -> None:
    if os.getpid() != process:
        return
    size = _core.format_size
    lines = [f"hooked {', '.join(_install.hooked) or 'nothing: no supported library ran'}"]
    for name, pool in _pool.default_pools.items():
        stats = pool.stats()
        if stats.allocations or stats.failures:
            limit = f" of a limit of {size(stats.limit_bytes)}" if stats.limit_bytes else ""
            failed = f", {stats.failures:,} out of memory" if stats.failures else ""
            live, held = size(stats.peak_live_bytes), size(stats.peak_committed_bytes)
            calls = f"{stats.allocations:,} allocations{failed}"
            lines.append(f"{name}: peak {live} live, {held} held{limit}; {calls}")
    if path := _core.record_path():
        lines.append(f"recorded to {path}")
    print(*(f"millpond: {line}" for line in lines), sep="\n", file=sys.stderr)


def _limit(text: str) -> str:
    try:
        if to_bytes(text, 1 << 40) > 0:
            return text
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError("it must be more than 0")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m millpond",
        USAGE,
        "Runs a Python program, and the Python processes that it starts, on millpond. "
        "`build` compiles PyTorch's shims ahead of time.",
        allow_abbrev=False,
    )
    parser.add_argument("--limit", type=_limit, metavar="SIZE", help="of each pool: 8GiB, or 80%%")
    parser.add_argument("--record", metavar="FILE", help="for `millpond replay` and `report`")
    parser.add_argument("--lines", action="store_true", help="record each block's Python line")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    options.program = (options.module or []) + options.script
    if options.program[:1] == ["--"]:
        del options.program[0]
    if not options.program:
        parser.error("name a script or a module")
    if options.lines and not options.record:
        parser.error("--lines needs --record")
    if options.module is None and not os.path.exists(options.program[0]):
        parser.error(f"cannot open '{options.program[0]}': there is no such file")
    return options


def _build() -> None:
    from millpond import _shims

    try:
        from millpond._adapters.torch import shims
    except ImportError as error:
        raise UnavailableError(
            f"Only PyTorch needs shims, and it does not import: {error}"
        ) from None
    for shim in shims():
        print(_shims.build_ahead(shim))


def _prepare(options: argparse.Namespace) -> None:
    startup = os.path.join(os.path.dirname(__file__), "_startup")
    settings = {
        "MILLPOND_LIMIT": options.limit,
        "MILLPOND_RECORD": options.record and os.path.abspath(options.record),
        "MILLPOND_RECORD_LINES": "1" if options.lines else None,
        "PYTHONPATH": os.pathsep.join(filter(None, [startup, os.environ.get("PYTHONPATH")])),
    }
    os.environ.update({name: value for name, value in settings.items() if value})
    _install.install()
    atexit.register(_summarise, os.getpid())


def _run_as_main(options: argparse.Namespace) -> None:
    """As Python itself does. runpy's public calls would take __main__ away at the last line, from
    under the threads and exit handlers that still pickle its functions."""
    sys.argv = options.program
    sys.modules["__main__"] = main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    run_module = vars(runpy)["_run_module_as_main"]
    if options.module is not None:
        run_module(sys.argv[0])
        return
    path = os.path.abspath(sys.argv[0])
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[: int(not sys.flags.safe_path)] = [path]
        run_module("__main__", False)
        return
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    with open(path, "rb") as file:
        code = pkgutil.read_code(file) if path.endswith(".pyc") else file.read()
    exec(compile(code, path, "exec") if isinstance(code, bytes) else code or "", vars(main))


def _execute(options: argparse.Namespace) -> None:
    try:
        _run_as_main(options)
    except Exception as error:  # its traceback starts where the program does
        trace = error.__traceback__
        while trace and trace.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
            trace = trace.tb_next
        if sys.excepthook is sys.__excepthook__:
            traceback.print_exception(type(error), error, trace)
        else:
            sys.excepthook(type(error), error, trace)
        sys.exit(1)


def main(arguments: list[str]) -> None:
    """Exits with the program's status, or with 2 if it could not be started."""
    try:
        if arguments == ["build"]:
            _build()
            return
        options = _parse(arguments)
        _prepare(options)
    except Error as error:
        print(f"millpond: {error}", file=sys.stderr)
        sys.exit(2)
    _execute(options)
