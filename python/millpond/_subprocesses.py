"""Keeping the launcher's limit in the Python processes that a program starts.

The limit and the folder of our `sitecustomize` travel in the environment. A program may change that
or pass another, so they are put back. Where a command itself shuts them out, the user is told.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from millpond import _imports, _limits
from millpond._notices import insist
from millpond._wrapping import replace

STARTUP = os.path.join(os.path.dirname(__file__), "_startup")

_SHELLS = {"sh", "bash", "dash", "ksh", "zsh"}
_PREFIXES = {"env", "exec", "export", "nice", "nohup", "setsid", "stdbuf", "time", "timeout"}
_PREFIXES |= {"do", "then", "else"}


def with_startup(path: str) -> str:
    """A PYTHONPATH that starts with our folder."""
    if path.partition(os.pathsep)[0] == STARTUP:
        return path
    return STARTUP + os.pathsep + path if path else STARTUP


def _split(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    try:
        return list(words)
    except ValueError:  # the shell will say so
        return []


def _interpreter(program: str) -> list[str]:
    """The words of a script's first line."""
    with contextlib.suppress(OSError, ValueError):
        if (path := shutil.which(program)) and os.path.isfile(path):
            with open(path, "rb") as file:
                if file.read(2) == b"#!":
                    return os.fsdecode(file.readline(256)).split()
    return []


def _is_python(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*t?", os.path.basename(program)))


def _isolating_flag(arguments: Iterable[str]) -> str:
    words = iter(arguments)
    for word in words:
        flags, last = re.match(r"(?:-([^-cmWX]*)(.?))?", word).groups()  # type: ignore[union-attr]
        if flags is None:  # the script
            break
        if found := re.search("[EIS]", flags):
            return f"-{found[0]}"
        if last in ("c", "m"):
            break
        if word[-1] == last and last in ("W", "X"):
            next(words, None)
    return ""


def _read(words: list[str]) -> tuple[bool, str]:
    """Whether a command starts Python, and what in it would keep the limit from that."""
    starts_python, lost, is_program = False, "", True
    for at, word in enumerate(words):
        name = os.path.basename(word)
        if re.fullmatch(r"[;&|(]+", word):
            is_program = True
        elif not is_program:
            continue
        elif re.fullmatch(r"PYTHONPATH(=(?!.*\$\{?PYTHONPATH).*)?", word) and STARTUP not in word:
            lost = "another PYTHONPATH"
        elif word in ("MILLPOND_LIMIT", "MILLPOND_LIMIT="):
            lost = "no MILLPOND_LIMIT"
        elif word in ("-i", "--ignore-environment") and os.path.basename(words[at - 1]) == "env":
            lost = "env -i"
        elif name in _SHELLS and re.fullmatch(r"-\w*c", "".join(words[at + 1 : at + 2])):
            found, reason = _read(_split("".join(words[at + 2 : at + 3])))
            if found and (lost or reason):
                return True, lost or reason
            starts_python, is_program = starts_python or found, False
        elif name not in _PREFIXES | {"unset"} and not re.fullmatch(r"\w+=.*|-.*|[\d.]+\w?", word):
            is_program = False
            line = words[at:] if _is_python(word) else _interpreter(word)
            if pythons := [place for place, each in enumerate(line) if _is_python(each)]:
                if reason := lost or _isolating_flag(line[pythons[0] + 1 :]):
                    return True, reason
                starts_python = True
    return starts_python, ""


def _prepare(command: Iterable[Any], environment: Mapping[Any, Any] | None) -> Any:
    """Gives the environment to start a command with. None is this process's own."""
    try:
        starts_python, reason = _read([*map(os.fsdecode, command)])
        given = os.environ if environment is None else environment
        settings = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    except (AttributeError, TypeError):  # the call itself will say what is wrong
        return environment
    if starts_python and settings.get("MILLPOND_LIMIT") == "":
        reason = "no MILLPOND_LIMIT"
    if reason:
        insist(f"The limit does not cover a Python process that is started with {reason}.")
    if environment is None or not (starts_python or settings.get("MILLPOND_LIMIT")):
        return environment
    settings.setdefault("MILLPOND_LIMIT", _limits.everywhere())
    return settings | {"PYTHONPATH": with_startup(settings.get("PYTHONPATH", ""))}


def _wrap_popen() -> None:
    popen = sys.modules["subprocess"].Popen
    start = popen.__init__

    @functools.wraps(start)
    def start_limited(self: Any, args: Any, *others: Any, **options: Any) -> None:
        command = [args] if isinstance(args, str | bytes | os.PathLike) else args
        if isinstance(command, list | tuple) and command:
            if options.get("shell"):
                command = ["sh", "-c", *command]
            elif options.get("executable"):
                command = [options["executable"], *command[1:]]
            with contextlib.suppress(TypeError):
                if options.get("cwd") and os.fsdecode(command[0]).startswith("."):
                    folder = os.fsdecode(options["cwd"])
                    command = [os.path.join(folder, os.fsdecode(command[0])), *command[1:]]
            if (environment := _prepare(command, options.get("env"))) is not None:
                options["env"] = environment
        start(self, args, *others, **options)

    popen.__init__ = start_limited


def _start(theirs: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For the calls that take a program, its arguments and perhaps an environment."""
    if len(args) >= 2 and isinstance(args[1], list | tuple):
        command = [args[0], *args[1][1:]]
        if len(args) > 2:
            args = (*args[:2], _prepare(command, args[2]), *args[3:])
        elif (environment := _prepare(command, options.get("env"))) is not None:
            options["env"] = environment
    return theirs(*args, **options)


def _system(theirs: Callable[..., int], command: Any) -> int:
    _prepare(["sh", "-c", command], None)
    return theirs(command)


def _put(theirs: Callable[..., None], name: Any, value: Any) -> None:
    is_path = name in ("PYTHONPATH", b"PYTHONPATH")
    theirs(name, with_startup(os.fsdecode(value)) if is_path else value)


def _unset(theirs: Callable[..., None], name: Any) -> None:
    if name in ("PYTHONPATH", b"PYTHONPATH"):
        os.putenv(name, STARTUP)
    elif name not in ("MILLPOND_LIMIT", b"MILLPOND_LIMIT"):
        theirs(name)


@functools.cache
def keep_limit() -> None:
    """`os.environ` goes on showing what the program has put there."""
    replace(os, "putenv", _put)
    replace(os, "unsetenv", _unset)
    replace(os, "system", _system)
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):
        replace(os, name, _start)
    _imports.after_import("subprocess", _wrap_popen)
