"""The traces' calls through millpond, and through the pool behind cudaMallocAsync."""

from __future__ import annotations

import csv
import gzip
import itertools
from pathlib import Path

from gpu_check.process import ROOT
from gpu_check.stage import Stage

SECONDS = 20  # for each replay
SMALL_ROWS = 2000
TRACES = ["resnet18_train_varsize", "bert_large_serve"]  # those that fit a small GPU


def read_calls(trace: Path, most_rows: int | None) -> list[str]:
    """The lines that bench/gpu reads. These traces have one stream."""
    calls: list[str] = []
    slots: dict[str, int] = {}
    with gzip.open(trace, "rt", newline="") as file:
        for row in itertools.islice(csv.DictReader(file), most_rows):
            if row["op"] == "alloc" and int(row["bytes"]):
                calls.append(f"{slots.setdefault(row['id'], len(slots))} {row['bytes']}\n")
            elif row["op"] == "free" and row["id"] in slots:
                calls.append(f"{slots[row['id']]} 0\n")
    return calls


def run(stage: Stage) -> None:
    setting = stage.setting
    if not stage.has("gpu"):
        return
    allocators = {"millpond": "millpond", "driver": f"{setting.platform}MallocAsync"}
    for trace in TRACES:
        calls = read_calls(ROOT / f"traces/{trace}.csv.gz", SMALL_ROWS if setting.small else None)
        for allocator, title in allocators.items():
            name = f"{trace} on {title}"
            command = [setting.build.folder / "bench/gpu", setting.platform, allocator]
            if not (ended := stage.run(name, command, SECONDS, text="".join(calls))):
                continue
            if ended.status != 0 or not (figures := ended.last_json()):
                stage.add_failure(name, ended)
                continue
            detail = (
                f"{figures['first_pass_ns']} ns a call at first, then {figures['last_pass_ns']}"
            )
            if peak := figures.get("peak_reserved_bytes"):
                detail += f"; {peak >> 20} MiB reserved"
            stage.add(name, "measured", detail, call_count=len(calls), **figures)
