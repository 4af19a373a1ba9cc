"""The time of a call through PyTorch's CPU allocator, with millpond and with tcmalloc.

    python bench/python/torch_cpu_calls.py

Fresh processes take turns. Each replays every pattern once to warm up, and gives the median of 20
more passes. No block is touched.
"""

import ctypes
import functools
import os
import random
import statistics
import sys

import torch
from torch_calls import HERE, figures_from, read_rows, replay_library

import millpond

TCMALLOC = "libtcmalloc_minimal.so.4"
PAIRS = 7  # the second and the sixth ratio enclose the true median with a confidence of 87%


def replacing(smallest: int, largest: int, slots: int) -> tuple[torch.Tensor, int]:
    """Replaces blocks at random. Their sizes are spread evenly over the magnitudes."""
    rng, rows = random.Random(0), []
    for _ in range(20_000):
        slot, size = rng.randrange(slots), int(smallest * (largest / smallest) ** rng.random())
        rows += [(slot, 0), (slot, size)]
    return torch.tensor(rows), slots


PATTERNS = {
    "One block of 64 bytes": lambda: replacing(64, 64, 1),
    "One block of 64 KiB": lambda: replacing(1 << 16, 1 << 16, 1),
    "One block of 4 MiB": lambda: replacing(1 << 22, 1 << 22, 1),
    "64 blocks of up to 256 KiB": lambda: replacing(4, 1 << 18, 64),
    "64 blocks of up to 16 MiB": lambda: replacing(4, 1 << 24, 64),
    "Training ResNet-18": lambda: read_rows(f"{HERE}/../../traces/resnet18_train_varsize.csv.gz"),
}


def measure(library: str, ours: bool) -> None:
    if ours:
        millpond.install("torch.cpu")
    else:
        ctypes.CDLL(TCMALLOC, mode=os.RTLD_NOLOAD)  # raises unless it was preloaded
    replay = ctypes.CDLL(library).replay
    replay.restype, replay.argtypes = ctypes.c_double, [ctypes.c_size_t] * 3
    for pattern in PATTERNS.values():
        rows, slots = pattern()
        times = [replay(rows.data_ptr(), len(rows), slots) for _ in range(21)]
        print(statistics.median(times[1:]))


def compare() -> None:
    with replay_library(["-DON_CPU", "-lc10"]) as library:
        run = functools.partial(figures_from, __file__, library)
        pairs = [(run("theirs", LD_PRELOAD=TCMALLOC), run("ours")) for _ in range(PAIRS)]
    print("| Pattern | tcmalloc, ns | millpond, ns | Ratio |\n|---|--:|--:|--:|")
    for i, name in enumerate(PATTERNS):
        theirs, ours = (statistics.median(pair[k][i] for pair in pairs) for k in (0, 1))
        ratios = sorted(pair[1][i] / pair[0][i] for pair in pairs)
        print(
            f"| {name} | {theirs:.0f} | {ours:.0f} | "
            f"{statistics.median(ratios):.2f} ({ratios[1]:.2f} to {ratios[-2]:.2f}) |"
        )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], sys.argv[2] == "ours")
    else:
        compare()
