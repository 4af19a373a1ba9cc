"""A limit holds, or the user is told at once. What cannot be hooked is left alone."""

import os
import sys
from pathlib import Path

import numpy
import pytest
from conftest import run

import millpond
from millpond._sizes import host_memory

MIB = 1 << 20
TOO_MUCH = "import numpy; numpy.empty(256 << 20, 'u1')"
REFUSED = "limit is 64.00 MiB"


def launch(*arguments, python=(), status=0, **settings):
    command = [sys.executable, *python, "-m", "millpond", *arguments]
    return run(*command, status=status, env=os.environ | settings)


@pytest.fixture
def old_rmm(tmp_path):
    """The PYTHONPATH of a library that cannot be hooked."""
    (tmp_path / "rmm.py").write_text("__version__ = '24.12.00'")
    return os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))


def test_what_cannot_be_hooked_costs_one_line_for_all_processes(old_rmm):
    code = "import rmm, subprocess, sys; subprocess.run([sys.executable, '-c', 'import rmm'])"
    told, _summary = launch("-c", code, python=["-Werror"], PYTHONPATH=old_rmm).stderr.splitlines()
    assert "rmm is left alone. RMM 24.12.00 is too old" in told


@pytest.mark.parametrize(
    "code",
    [
        "try: import rmm\nexcept Exception: pass",
        "import threading as t\n"
        "(u := t.Thread(target=exec, args=['import rmm'])).start(); u.join()",
    ],
)
def test_under_the_launchers_limit_it_ends_the_run(old_rmm, code):
    result = launch("--limit", "1GiB", "-c", f"{code}\nprint('on')", status=2, PYTHONPATH=old_rmm)
    assert not result.stdout
    assert result.stderr.startswith("millpond: The limit cannot cover rmm. RMM 24.12.00 is too old")


def test_a_worker_that_cannot_be_limited_does_not_hang_its_pool(old_rmm):
    code = "import multiprocessing as m; m.Pool(1).apply(exec, ['import rmm'])"
    result = launch("--limit", "1GiB", "-c", code, status=1, PYTHONPATH=old_rmm)
    assert "UnavailableError: The limit cannot cover rmm" in result.stderr


def test_pytorch_without_a_working_compiler(tmp_path):
    (tmp_path / "cxx").write_text("echo 'error: pages of it' >&2; exit 1")
    settings = {"CXX": f"sh {tmp_path}/cxx", "MILLPOND_CACHE_DIR": str(tmp_path)}
    code = "import millpond, torch; millpond.set_limit('1GiB')"
    alone, unlimited, *_ = (said := launch("-c", code, **settings).stderr).splitlines()
    assert "torch is left alone. The cpu shim does not compile" in alone
    assert "limit does not cover" in unlimited
    assert "pages of it" not in said
    settings["CXX"] = "no-such-compiler"
    assert "C++ compiler" in launch("--limit=1GiB", "-c", code, status=2, **settings).stderr


@pytest.mark.parametrize(
    "arrival",
    [
        "sys.path.append(bundle)",
        "from importlib.machinery import PathFinder\n"
        "class Bundle:\n"
        "    def find_spec(name, path, target=None):\n"
        "        if name.startswith('numpy'): return PathFinder.find_spec(name, path or [bundle])\n"
        "sys.meta_path.insert(0, Bundle)",
        "import importlib.util as u\n"
        "sys.path.append(bundle)\n"
        "spec = u.find_spec('numpy')\n"
        "spec.loader = u.LazyLoader(spec.loader)\n"
        "sys.modules['numpy'] = u.module_from_spec(spec)\n"
        "spec.loader.exec_module(sys.modules['numpy'])",
    ],
    ids=["path", "finder", "lazy"],
)
def test_a_library_that_arrives_later_is_limited(tmp_path, arrival):
    (tmp_path / "millpond").symlink_to(Path(millpond.__file__).parent)
    code = f"import sys; bundle = {str(Path(numpy.__file__).parents[1])!r}\n{arrival}\n{TOO_MUCH}"
    result = launch("--limit=64MiB", "-c", code, python=["-S"], status=1, PYTHONPATH=str(tmp_path))
    assert REFUSED in result.stderr


@pytest.mark.parametrize(
    ("command", "settings", "words"),
    [
        (["-X", "utf8", "-u"], "{}", REFUSED),
        (["-m", "millpond", "--limit", "32MiB"], "{}", "limit is 32.00 MiB"),
        ([], "{'PYTHONPATH': millpond._children.STARTUP}", REFUSED),
        ([], "{'PYTHONPATH': '.'}", "started with another PYTHONPATH"),
        ([], "{'MILLPOND_LIMIT': ''}", "started with no MILLPOND_LIMIT"),
        (["-W", "ignore", "-uI"], "{}", "started with -I"),
    ],
)
def test_a_subprocess_is_limited_or_the_user_is_told(command, settings, words):
    command = [sys.executable, *command, "-c", TOO_MUCH]
    code = (
        f"import millpond, os, subprocess; subprocess.run({command}, env=os.environ | {settings})"
    )
    said = launch("--limit", "64MiB", "-c", code).stderr
    assert words in said
    assert ("does not cover" in said) == words.startswith("started")


@pytest.mark.apart
@pytest.mark.parametrize("how", ["set_limit", "environment"])
def test_workers_have_their_parents_hooks_and_limit_however_they_start(how):
    import multiprocessing
    import os

    if how == "environment":
        os.environ["MILLPOND_LIMIT"] = "64MiB"
        millpond.install()
    else:
        millpond.install("numpy")
        millpond.set_limit("64MiB")
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as workers:
            with pytest.raises(MemoryError, match="limit is 64") as caught:
                workers.apply(exec, ["import numpy; numpy.empty(256 << 20, 'u1')"])
            assert caught.value.verdict.limit_bytes == 64 * MIB


@pytest.mark.apart
def test_an_extension_that_sets_numpys_handler_is_noticed():
    import ctypes

    from numpy._core import _multiarray_umath, multiarray

    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    table = (ctypes.c_void_p * 307).from_address(pointer_of(_multiarray_umath._ARRAY_API, None))
    millpond.install("numpy")
    millpond.set_limit("64MiB")
    set_handler = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(table[304])
    with pytest.warns(RuntimeWarning, match="another data handler"):
        set_handler(ctypes.c_void_p.from_address(table[306]))  # PyDataMem_DefaultHandler
    assert multiarray.get_handler_name() == "default_allocator"
    set_handler(None)
    assert multiarray.get_handler_name() == "millpond"


@pytest.mark.apart
def test_of_pytorch_for_rocm_only_the_cpu_is_hooked():
    import torch

    torch.version.hip, torch.version.cuda = "7.0", None
    with pytest.warns(RuntimeWarning, match="GPU memory is left alone.*ROCm"):
        report = millpond.install()
    assert (report["torch.cpu"], report.get("torch")) == ("CPU tensors", None)
    with pytest.warns(RuntimeWarning, match="ROCm"):
        assert millpond.install("torch") == {"torch": "CPU tensors"}


@pytest.mark.gpu
@pytest.mark.parametrize("reason", ["too old", "caching off"])
def test_pytorchs_cpu_is_hooked_when_its_cuda_cannot_be(reason):
    import os

    import torch

    if reason == "too old":
        from millpond import _shims

        _shims.load("cpu")  # which is named after the true version
        torch.__version__ = "2.9.1+cu128"
    else:
        os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    with pytest.warns(RuntimeWarning, match=f"GPU memory is left alone.*{reason}"):
        millpond.install()
    tensors = torch.empty(MIB), torch.empty(MIB, device="cuda")
    assert millpond.explain().libraries["torch"] == tensors[0].nbytes
    assert torch.cuda.get_allocator_backend() == "native"
    with pytest.warns(RuntimeWarning, match="limit does not cover"):
        millpond.set_limit("1GiB", "cuda:0")


@pytest.mark.gpu
def test_pytorchs_own_limit_in_the_environment_holds():
    import os

    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "per_process_memory_fraction:0.25"
    import torch

    millpond.install("torch")
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(torch.cuda.mem_get_info()[1] // 2, dtype=torch.uint8, device="cuda")


NO_LIMIT = "9223372036854771712"


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.high": "4096", "a/memory.max": "8192"}),
        ("0::/", {"memory.max": "4096", "memory.high": "max"}),
        ("0::/docker/c/job", {"job/memory.max": "4096", "memory.max": "8192"}),
        ("4:memory:/docker/c\n0::/", {"memory/memory.limit_in_bytes": "4096"}),
        (
            "3:cpu:/x\n4:memory:/ecs/task/c",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT,
                "memory/memory.stat": "rss 1\nhierarchical_memory_limit 4096\nswap 2",
            },
        ),
    ],
)
def test_a_containers_limit_is_found(tmp_path, groups, files):
    for name, text in (files | {"groups": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert host_memory(tmp_path / "groups", tmp_path) == 4096
