"""The time of a call through PyTorch's CUDA allocator, with millpond and without.

    build/test/tests/with-double python bench/python/torch_calls.py [TRACE]

Fresh processes take turns. Each replays the trace once to fill its cache, and gives the median of
20 more passes, on the default stream and on another.
"""

import contextlib
import csv
import ctypes
import functools
import gzip
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch

import millpond
from millpond import _shims

TORCH = Path(torch.__file__).parent
HERE = Path(__file__).parent
ROUNDS = 5


def read_rows(trace: str) -> tuple[torch.Tensor, int]:
    slots: dict[str, int] = {}
    with gzip.open(trace, "rt") as file:
        rows = [
            (slots.setdefault(row["id"], len(slots)), int(row["bytes"]) * (row["op"] == "alloc"))
            for row in csv.DictReader(line for line in file if not line.startswith("#"))
            if row["op"] in ("alloc", "free")
        ]
    return torch.tensor(rows), len(slots)


def measure(trace: str, library: str, ours: bool) -> None:
    rows, slots = read_rows(trace)
    if ours:
        millpond.install("torch")
    replay = ctypes.CDLL(library).replay
    replay.restype, replay.argtypes = ctypes.c_double, [ctypes.c_size_t] * 3
    torch.cuda.init()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            times = [replay(rows.data_ptr(), len(rows), slots) for _ in range(21)]
        print(statistics.median(times[1:]))
        torch.cuda.empty_cache()


@contextlib.contextmanager
def replay_library(flags: Sequence[str]) -> Iterator[str]:
    """Compiles torch_calls.cc against this PyTorch, and gives the path of the result."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = f"{folder}/calls.so", str(HERE / "torch_calls.cc")
        compiler = ["c++", "-std=c++20", "-O2", "-shared", "-fPIC"]
        paths = [f"-I{TORCH}/include", f"-L{TORCH}/lib"]
        subprocess.run([*compiler, source, "-o", library, *paths, *flags], check=True)
        yield library


def figures_from(script: str, *arguments: str, **settings: str) -> list[float]:
    """What a script prints, in a fresh process with `settings` added to its environment."""
    command = [sys.executable, script, *arguments]
    output = subprocess.check_output(command, env=os.environ | settings)
    return [float(word) for word in output.split()]


def compare(trace: str) -> None:
    with replay_library([*_shims._cuda_flags(TORCH.parent), "-lc10_cuda"]) as library:
        run = functools.partial(figures_from, __file__, trace, library)
        pairs = [(run("theirs"), run("ours")) for _ in range(ROUNDS)]
    for i, name in enumerate(("default stream", "another stream")):
        theirs, ours = (statistics.median(pair[k][i] for pair in pairs) for k in (0, 1))
        ratios = sorted(pair[1][i] / pair[0][i] for pair in pairs)
        print(
            f"{name}: PyTorch {theirs:.0f} ns, millpond {ours:.0f} ns; ratio "
            f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
        )


if __name__ == "__main__":
    if len(sys.argv) == 4:
        measure(sys.argv[1], sys.argv[2], sys.argv[3] == "ours")
    else:
        compare((*sys.argv, str(HERE / "../../traces/resnet18_train_varsize.csv.gz"))[1])
