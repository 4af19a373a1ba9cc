"""Runs CPU jobs on millpond, glibc and three preloaded mallocs, with huge pages and without.

Each allocator has a process for the job. After a run to warm up they take turns, and each of
millpond's runs is paired with the rival's of the same round.
"""

import argparse
import contextlib
import ctypes.util
import json
import math
import os
import signal
import statistics
import subprocess
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

from jobs import JOBS

PRELOADED = {"tcmalloc": "tcmalloc_minimal", "jemalloc": "jemalloc", "mimalloc": "mimalloc"}
PR_SET_THP_DISABLE = 41

Figures = dict[str, float]
Runs = dict[str, list[Figures]]  # by allocator, with the warm-up first


def environment_for(allocator: str) -> dict[str, str]:
    environment = dict(os.environ)
    if allocator == "millpond":
        environment["ON_MILLPOND"] = "1"
    elif allocator in PRELOADED:
        library = ctypes.util.find_library(PRELOADED[allocator])
        environment["LD_PRELOAD"] = library or sys.exit(f"{allocator} is not installed.")
    return environment


def runs_of(job: str, allocator: str) -> Generator[Figures, None, None]:
    """The process is stopped between its runs, so that it neither spins nor counts as idle."""
    command = [sys.executable, str(Path(__file__).with_name("jobs.py")), job]
    environment, pipe = environment_for(allocator), subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdin
        assert process.stdout
        while True:
            print(file=process.stdin, flush=True)
            line = process.stdout.readline() or sys.exit(f"{job} failed on {allocator}.")
            process.send_signal(signal.SIGSTOP)
            try:
                yield json.loads(line)
            finally:
                process.send_signal(signal.SIGCONT)


def take_turns(job: str, allocators: Sequence[str], rounds: int) -> Runs:
    runs: Runs = {allocator: [] for allocator in allocators}
    with contextlib.ExitStack() as stack:
        processes = {each: runs_of(job, each) for each in allocators}
        for process in processes.values():
            stack.callback(process.close)
        for number in range(1 + rounds):
            for allocator in reversed(allocators) if number % 2 else allocators:
                runs[allocator].append(next(processes[allocator]))
    return runs


def with_interval(ratios: Sequence[float]) -> str:
    """The median, and the ranks that hold it with 90% confidence: of under 8 pairs, all of them."""
    ordered, count = sorted(ratios), len(ratios)
    outer = 0
    while 2 * sum(math.comb(count, k) for k in range(outer + 2)) <= 0.1 * 2**count:
        outer += 1
    return f"{statistics.median(ordered):.2f} ({ordered[outer]:.2f} to {ordered[-1 - outer]:.2f})"


def time_ratios(runs: Runs, rival: str) -> list[float]:
    pairs = zip(runs["millpond"][1:], runs[rival][1:], strict=True)
    return [ours["seconds"] / theirs["seconds"] for ours, theirs in pairs]


def agreement(runs: Runs) -> str:
    sums = [each[0]["checksum"] for each in runs.values()]
    close = math.isclose(min(sums), max(sums), rel_tol=1e-5)
    return "identical" if len(set(sums)) == 1 else "within rounding" if close else "DIFFER"


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_table(
    title: str, rivals: list[str], untimed: list[str], options: argparse.Namespace
) -> None:
    over = [f"Over {rival}'s" for rival in rivals]
    print_row(title, "Seconds", *over, "Peak MiB", "Over the leanest's", "Results")
    print("|---|" + "--:|" * (len(rivals) + 3) + "---|")
    timed: list[Runs] = []
    for job in options.jobs:
        runs = take_turns(job, [*rivals, "millpond"], options.pairs)
        for allocator in untimed:
            runs |= take_turns(job, [allocator], 0)
        if options.verbose:
            print(job, json.dumps(runs), file=sys.stderr)
        peaks = {allocator: each[-1]["peak"] for allocator, each in runs.items()}
        peak = peaks.pop("millpond")
        leanest = min(peaks, key=peaks.__getitem__)
        print_row(
            job,
            f"{statistics.median(run['seconds'] for run in runs['millpond'][1:]):.2f}",
            *(with_interval(time_ratios(runs, rival)) for rival in rivals),
            f"{peak / 2**20:.0f}",
            f"{peak / peaks[leanest]:.2f} ({leanest})",
            agreement(runs),
        )
        if not job.startswith("tiny"):
            timed.append(runs)
    if len(timed) > 1:
        rounds = (
            zip(*(time_ratios(runs, rival) for runs in timed), strict=True) for rival in rivals
        )
        means = (with_interval([statistics.geometric_mean(r) for r in each]) for each in rounds)
        print_row("Geometric mean, without the tiny", "", *means, "", "", "")
    print()


def names(text: str) -> list[str]:
    return text.split(",") if text else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    add("--pairs", type=int, default=5, help="timed runs for each allocator (5)")
    add("--huge", type=names, default="glibc,tcmalloc", help="the rivals with huge pages")
    add("--small", type=names, default="glibc", help="the rivals without them")
    add("--lean", type=names, default="jemalloc,mimalloc", help="those run once, for their peaks")
    add("--verbose", action="store_true", help="print each run's faults and system time too")
    options = parser.parse_args()
    if options.huge:
        print_table("With huge pages", options.huge, options.lean, options)
    if options.small:
        if ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
            sys.exit("This kernel cannot turn huge pages off for one process.")
        print_table("Without huge pages", options.small, [], options)


if __name__ == "__main__":
    main()
