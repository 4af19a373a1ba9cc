"""Writes the survivor traces, which are built to fragment a pool.

Each fills about 20 GiB with pairs of a temporary and a survivor, frees the temporaries, and asks
for as many bytes again in larger blocks.
"""

from pathlib import Path
from typing import NamedTuple

MIB = 1 << 20


class Shape(NamedTuple):
    pairs: int
    temporary: int
    survivor: int
    larger: int


SHAPES = {
    "keep_1.5_of_6.5": Shape(3000, 5 * MIB, 3 * MIB // 2, 64 * MIB),
    "keep_1_of_32": Shape(600, 31 * MIB, MIB, 64 * MIB),
    "keep_2_of_32": Shape(600, 30 * MIB, 2 * MIB, 64 * MIB),
    "keep_41_of_242": Shape(100, 201 * MIB, 41 * MIB, 512 * MIB),
    "keep_9_of_109": Shape(200, 100 * MIB + 4096, 9 * MIB + 512, 256 * MIB),
}


def write(folder: Path) -> list[Path]:
    traces = []
    for name, (pairs, temporary, survivor, larger) in SHAPES.items():
        sizes = [temporary, survivor] * pairs + [larger] * (pairs * temporary // larger)
        rows = [f"alloc,{block},{size},0" for block, size in enumerate(sizes)]
        rows[2 * pairs : 2 * pairs] = (f"free,{2 * pair},{temporary},0" for pair in range(pairs))
        traces.append(folder / f"{name}.csv")
        traces[-1].write_text("\n".join(["op,id,bytes,stream", *rows, ""]))
    return traces
