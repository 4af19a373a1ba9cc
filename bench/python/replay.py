"""Times the whole of `millpond replay`, and measures a report. Usage: replay.py MILLPOND"""

import gzip
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

BERT = Path(__file__).parents[2] / "traces/bert_large_serve.csv.gz"
LIVE_BLOCKS = 1000
ROUNDS = 7


def synthetic(blocks: int) -> Iterator[str]:
    def row(op: str, block: int) -> str:
        return f"{op},{block},{block * 7919 % 4000000 + 1},0\n"

    for block in range(blocks):
        yield row("alloc", block)
        if block >= LIVE_BLOCKS:
            yield row("free", block - LIVE_BLOCKS)


def bert(times: int) -> Iterator[str]:
    rows = gzip.decompress(BERT.read_bytes()).decode().splitlines(keepends=True)[1:]
    left = {row.removeprefix("alloc") for row in rows if row.startswith("alloc")}
    left -= {row.removeprefix("free") for row in rows}
    for _ in range(times):
        yield from rows
        yield from (f"free{rest}" for rest in sorted(left))


def write(trace: Path, rows: Iterator[str]) -> int:
    count = 0
    with (
        gzip.open(trace, "wt", compresslevel=6)
        if trace.suffix == ".gz"
        else trace.open("w") as file
    ):
        file.write("op,id,bytes,stream\n")
        for row in rows:
            file.write(row)
            count += 1
    return count


def seconds_for(*command: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def main(millpond: str) -> None:
    print("| Trace | Rows | Seconds | Million rows a second |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for title, name, rows in (
            ("Synthetic", "short.csv", synthetic(250_000)),
            ("Synthetic", "long.csv", synthetic(2_500_000)),
            ("The same, gzipped", "long.csv.gz", synthetic(2_500_000)),
            ("`bert_large_serve`", "bert.csv", bert(1)),
            ("The same, 15 times over", "bert.csv", bert(15)),
        ):
            trace = Path(folder, name)
            count = write(trace, rows)
            seconds = statistics.median(
                seconds_for(millpond, "replay", trace) for _ in range(ROUNDS)
            )
            print(
                f"| {title} | {count:,} | {seconds:.2f} | {count / seconds / 1e6:.1f} |", flush=True
            )
        report = Path(folder, "report.html")
        seconds_for(millpond, "report", Path(folder, "long.csv"), "-o", report)
        print(f"\nThe report of the longer synthetic trace has {report.stat().st_size // 1000} KB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
