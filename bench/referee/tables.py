"""Prints one of the referee's tables, as Markdown. bench/run builds what this needs."""

import argparse
import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple, TypeVar

import survivors
from referee import AMPLE, Figures, Referee

T = TypeVar("T")
TRACES = Path(__file__).resolve().parents[2] / "traces"
TIGHT = 1.05
ROUNDS = 21


class Contestant(NamedTuple):
    title: str
    file: str  # in the build's bench/
    timed_at: float = AMPLE


MILLPOND = Contestant("millpond", "millpond.so")
REGIONS = Contestant("millpond, plain regions", "millpond-regions.so")
# XLA fills a table on the host of 1/32 of its pool, which at the ample capacity is up to 7 GiB.
XLA = Contestant("XLA", "referee/peers/xla.so", timed_at=1.5)
XLA_GROWING = Contestant("XLA, growing", "referee/peers/xla-growing.so")
TORCH = Contestant("PyTorch", "referee/peers/torch.so")
EXPANDABLE = Contestant("PyTorch, expandable", "referee/peers/torch-expandable.so")
RMM = Contestant("RMM", "referee/peers/rmm.so")
EVERYONE = [MILLPOND, XLA, TORCH, EXPANDABLE, RMM]


@dataclass(frozen=True)
class Contest:
    folder: Path
    traces: list[Path]
    with_peers: bool

    def field(self, contestants: list[Contestant]) -> list[Contestant]:
        return contestants if self.with_peers else contestants[:1]

    def referee(self, contestant: Contestant, trace: Path) -> Referee:
        return Referee(self.folder / "referee/referee", self.folder / contestant.file, trace)

    def on_each(self, contestant: Contestant, measure: Callable[[Referee], T]) -> Iterator[T]:
        for trace in self.traces:
            with self.referee(contestant, trace) as referee:
                yield measure(referee)

    def print_table(self, title: str, last_row: str, columns: dict[str, list[str]]) -> None:
        """Each column has a cell for each trace, and one for the last row."""
        names = [f"`{trace.name.partition('.csv')[0]}`" for trace in self.traces]
        print(f"\n### {title}\n\n| Trace |", " | ".join(columns), "|")
        print("|---|" + "--:|" * len(columns))
        for row in zip([*names, f"*{last_row}*"], *columns.values(), strict=True):
            print("|", " | ".join(row), "|", flush=True)


def count(pages: float) -> str:
    return f"{pages:,.0f}" if pages == 0 or pages >= 10 else f"{pages:.2g}"


def ratio_cells(ratios: Iterable[float]) -> list[str]:
    values = list(ratios)
    return [f"{value:.3f}" for value in (*values, geometric_mean(values))]


def page_cells(replays: Iterable[Figures | None]) -> list[str]:
    pages = [each.pages_a_step if each else math.nan for each in replays]
    return ["fails" if math.isnan(each) else count(each) for each in (*pages, sum(pages))]


def fitted(figures: Figures | None) -> Figures:
    if not figures:
        raise SystemExit("A contestant ran out of memory with room to spare.")
    return figures


def with_interval(values: Sequence[float]) -> str:
    """The median, and the two values between which the true one lies with 95% confidence."""
    n, outside = len(values), 0
    while sum(math.comb(n, k) for k in range(outside + 2)) <= 0.025 * 2**n:
        outside += 1
    ordered = sorted(values)
    return f"{median(ordered):.2f} ({ordered[outside]:.2f} to {ordered[-1 - outside]:.2f})"


def pages(contest: Contest) -> None:
    def replays(referee: Referee) -> list[Figures | None]:
        return [referee.measure(room, passes) for passes in (2, 1) for room in (AMPLE, TIGHT)]

    field = contest.field([MILLPOND, EXPANDABLE, TORCH])
    results = {each.title: list(contest.on_each(each, replays)) for each in field}
    for title, first in (("settled", 0), ("in the first pass", 2)):
        columns = {
            f"{name}: {room}": page_cells(row[first + i] for row in rows)
            for i, room in enumerate(("ample", TIGHT))
            for name, rows in results.items()
        }
        contest.print_table(f"Pages mapped a step, {title}", "Sum", columns)
    columns = {
        name: ratio_cells(fitted(row[0]).footprint for row in rows)
        for name, rows in results.items()
    }
    contest.print_table("Footprint over peak live, settled", "Geometric mean", columns)


def capacity(contest: Contest, title: str = "Smallest capacity over peak live") -> None:
    columns = {
        each.title: ratio_cells(contest.on_each(each, Referee.smallest_capacity))
        for each in contest.field(EVERYONE)
    }
    contest.print_table(title, "Geometric mean", columns)
    scans = contest.on_each(MILLPOND, lambda each: each.failures_above(each.smallest_capacity()))
    failures = [
        f"`{trace.name}` at {ratio:.3f}"
        for trace, ratios in zip(contest.traces, scans, strict=True)
        for ratio in ratios
    ]
    print("\nLarger capacities at which millpond fails:", ", ".join(failures) or "none")


def survivor_capacity(contest: Contest) -> None:
    with tempfile.TemporaryDirectory() as folder:
        traces = survivors.write(Path(folder))
        capacity(Contest(contest.folder, traces, contest.with_peers), "The survivors")


def take_turns(contest: Contest, field: list[Contestant], trace: Path) -> list[list[Figures]]:
    """Each contestant's replays. Every other round goes in reverse, so that none is favoured."""
    replays: list[list[Figures]] = [[] for _ in field]
    with ExitStack() as stack:
        referees = [stack.enter_context(contest.referee(each, trace)) for each in field]
        turns = list(zip(field, referees, replays, strict=True))
        for _ in range(ROUNDS):
            for contestant, referee, results in turns:
                results.append(fitted(referee.measure(contestant.timed_at, checked=False)))
            turns.reverse()
    return replays


def time(contest: Contest) -> None:
    field = [MILLPOND, RMM, XLA, TORCH, EXPANDABLE] if contest.with_peers else [MILLPOND, RMM]
    by_trace = [take_turns(contest, field, trace) for trace in contest.traces]
    columns = {}
    for contestant, replays in zip(field, zip(*by_trace, strict=True), strict=True):
        times = [median(each.nanoseconds_a_call for each in rounds) for rounds in replays]
        mapped = page_cells(rounds[0] for rounds in replays)
        columns[contestant.title] = [
            f"{ns:.0f} ns, {pages}"
            for ns, pages in zip([*times, geometric_mean(times)], mapped, strict=True)
        ]
    ratios = [
        [a.nanoseconds_a_call / b.nanoseconds_a_call for a, b in zip(ours, rmm, strict=True)]
        for ours, rmm, *_ in by_trace
    ]
    means = [geometric_mean(each_round) for each_round in zip(*ratios, strict=True)]
    columns["millpond ÷ RMM"] = [with_interval(each) for each in (*ratios, means)]
    title = "Time for a call, and pages mapped a step, in the first pass"
    contest.print_table(title, "Geometric mean, and sum", columns)


def regions(contest: Contest) -> None:
    measures: dict[str, Callable[[Referee], float]] = {
        "smallest capacity": Referee.smallest_capacity,
        "footprint": lambda referee: fitted(referee.measure(AMPLE, passes=2)).footprint,
    }
    columns = {
        f"{each.title}: {name}": ratio_cells(contest.on_each(each, measure))
        for name, measure in measures.items()
        for each in contest.field([REGIONS, XLA_GROWING])
    }
    contest.print_table("Over plain regions", "Geometric mean", columns)


TABLES: dict[str, Callable[[Contest], None]] = {
    "pages": pages,
    "capacity": capacity,
    "survivors": survivor_capacity,
    "time": time,
    "regions": regions,
}


def main() -> None:
    # The one small trace is for replays in a laptop's own memory.
    usual = [each for each in sorted(TRACES.glob("*.csv.gz")) if "resnet18" not in each.name]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build that has the peers")
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("--no-peers", action="store_true", help="only RMM stays, for the time")
    parser.add_argument("--traces", nargs="+", type=Path, default=usual, metavar="TRACE")
    options = parser.parse_args()
    TABLES[options.table](Contest(options.build / "bench", options.traces, not options.no_peers))


if __name__ == "__main__":
    main()
