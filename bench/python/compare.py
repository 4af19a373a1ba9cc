"""Runs CPU jobs in fresh processes, interleaved, on glibc, three preloaded mallocs and millpond."""

import argparse
import ctypes.util
import json
import math
import os
import statistics
import subprocess
import sys
from pathlib import Path

from jobs import JOBS

PRELOADED = {"tcmalloc": "tcmalloc_minimal", "jemalloc": "jemalloc", "mimalloc": "mimalloc"}
ALLOCATORS = ["glibc", *PRELOADED, "millpond"]


def run(job: str, allocator: str) -> dict[str, float]:
    environment = dict(os.environ)
    if allocator == "millpond":
        environment["ON_MILLPOND"] = "1"
    elif allocator in PRELOADED:
        library = ctypes.util.find_library(PRELOADED[allocator])
        environment["LD_PRELOAD"] = library or sys.exit(f"{allocator} is not installed.")
    command = [sys.executable, str(Path(__file__).with_name("jobs.py")), job]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode != 0:
        sys.exit(f"{job} failed on {allocator}:\n{result.stderr}")
    figures: dict[str, float] = json.loads(result.stdout.splitlines()[-1])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many is shown")
    parser.add_argument("--only", default=",".join(ALLOCATORS), help="allocators, with commas")
    options = parser.parse_args()
    allocators = options.only.split(",")
    print("| Seconds, and peak resident MiB |", " | ".join(allocators), "| Results |")
    print("|---|" + "--:|" * len(allocators) + "---|")
    times: dict[str, list[float]] = {allocator: [] for allocator in allocators}
    for job in options.jobs:
        rounds = [{each: run(job, each) for each in allocators} for _ in range(options.rounds)]
        cells = []
        for allocator in allocators:
            seconds, peak = (
                statistics.median(r[allocator][key] for r in rounds) for key in ("seconds", "peak")
            )
            cells.append(f"{seconds:.2f}, {peak / 2**20:.0f}")
            if not job.startswith("tiny"):
                times[allocator].append(seconds)
        sums = [figures["checksum"] for each in rounds for figures in each.values()]
        close = math.isclose(min(sums), max(sums), rel_tol=1e-5)
        verdict = "identical" if len(set(sums)) == 1 else "within rounding" if close else "DIFFER"
        print(f"| {job} |", " | ".join(cells), f"| {verdict} |", flush=True)
    if len(times[allocators[0]]) > 1:
        means = (f"{statistics.geometric_mean(times[each]):.2f}" for each in allocators)
        print("| Geometric mean, without the tiny |", " | ".join(means), "| |")


if __name__ == "__main__":
    main()
