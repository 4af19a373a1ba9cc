"""PyTorch's snapshots and profiler traces, against the figures that PyTorch itself counted."""

import json
import pickle

import pytest
from conftest import BUILD, call_apart, gpu_launcher, run

MIB = 1 << 20
SKIPS = ["free_requested", "free_completed", "oom", "segment_alloc", "segment_free", "alloc"]


def write_real_files(skips):
    import contextlib
    import json
    import threading
    from pathlib import Path

    import torch

    memory, counted = torch.cuda.memory, {}

    def block(size, **options):
        return torch.empty(size, dtype=torch.uint8, **(options or {"device": "cuda"}))

    def work(older):
        del older[0]
        for step in range(4):
            blocks = [block((step + 1) * 1000003 + n * 777) for n in range(5)]
            blocks += [block(30 * MIB + step), block(100000, pin_memory=True)]
            older.append(block(77777))
            del blocks
            if step == 1:
                torch.cuda.empty_cache()
        with contextlib.suppress(torch.OutOfMemoryError):
            block(1 << 39)

    @contextlib.contextmanager
    def counting(name):
        torch.cuda.empty_cache()
        older = [block(60 * MIB + 1), block(40 * MIB + 5)]
        torch.cuda.reset_peak_memory_stats()
        yield older
        stats = torch.cuda.memory_stats()
        counted[name] = {
            key: stats[f"{key}_bytes.all.peak"] for key in ("requested", "allocated", "reserved")
        }
        older.clear()

    settings = {
        "whole": {"record_pinned_host_memory": True},
        "capped": {"max_entries": 20},
        "state": {"enabled": "state"},
        "no frees": {"skip_actions": ["free_requested", "free_completed"]},
        "only growth": {"skip_actions": ["alloc", "segment_free"]},
        "only shrinkage": {"skip_actions": ["alloc", "segment_alloc"]},
        "only frees": {"skip_actions": ["alloc", "segment_alloc", "segment_free"]},
    }
    for name, options in (settings | {skip: {"skip_actions": [skip]} for skip in skips}).items():
        with counting(name) as older:
            memory._record_memory_history(stacks="python", clear_history=True, **options)
            work(older)
            memory._dump_snapshot(name)
            memory._record_memory_history(None)

    activities = [torch.profiler.ProfilerActivity.CPU]
    for name in ("profile.json", "profile.json.gz"):
        with (
            counting(name) as older,
            torch.profiler.profile(activities=activities, profile_memory=True) as profiler,
        ):
            block(12345, device="cpu")
            unseen = threading.Thread(target=lambda: older.append(block(50 * MIB)))
            older.append(block(1))
            unseen.start()
            unseen.join()
            work(older)
        profiler.export_chrome_trace(name)
    Path("counted").write_text(json.dumps(counted))


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    call_apart(write_real_files, folder, gpu_launcher("1GiB"), skips=SKIPS)
    counted = json.loads((folder / "counted").read_text())
    return lambda name: (replay_file(folder / name), counted[name])


def replay_file(path, status=0):
    result = run(BUILD / "millpond", "replay", path, "--json", status=status)
    found = json.loads(result.stdout or '{"pools": []}')
    peaks = {pool["name"]: pool["peak_bytes"] for pool in found["pools"]}
    return found | {"stderr": result.stderr, "peaks": peaks}


@pytest.fixture
def replay(tmp_path):
    def replay(content, status=0):
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return replay_file(tmp_path / "trace", status)

    return replay


# ---- Snapshots ----


@pytest.mark.parametrize("name", ["whole", *SKIPS[:-1]])
def test_a_real_snapshot_has_the_peak_that_pytorch_counted(real, name):
    result, counted = real(name)
    assert (result["peaks"]["cuda:0"], result["stderr"]) == (counted["requested"], "")
    reserved = None if name.startswith("segment") else counted["reserved"]
    assert result["pytorch_reserved_bytes"] == reserved
    assert (result["failed_run_needed_bytes"] is None) == (name == "oom")
    assert result["peaks"].get("host/pinned") == (100000 if name == "whole" else None)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("capped", "last moments"),
        ("state", "only its last moment"),
        ("alloc", "may be higher"),
        ("no frees", "may be lower"),
    ],
)
def test_a_snapshot_that_cannot_show_the_peak_says_so_and_bounds_it(real, name, words):
    result, counted = real(name)
    assert words in result["stderr"]
    if name == "no frees":
        assert result["peaks"]["cuda:0"] >= 40 * MIB + 30 * MIB + 5 * 4000012
    else:
        assert 40 * MIB < result["peaks"]["cuda:0"] <= counted["requested"]


@pytest.mark.parametrize("name", ["only growth", "only shrinkage", "only frees"])
def test_what_pytorch_held_is_not_guessed(real, name):
    assert real(name)[0]["pytorch_reserved_bytes"] is None


def allocated_bounds(result):
    return result["pytorch_allocated_bytes"], result["pytorch_allocated_at_most_bytes"]


@pytest.mark.parametrize("name", ["whole", "profile.json", "no frees", "state", *SKIPS])
def test_pytorchs_rounded_count_is_found_or_bounded(real, name):
    result, counted = real(name)
    least, most = allocated_bounds(result)
    assert (most is None) == (name in ("no frees", "state", "alloc"))
    assert 40 * MIB < least <= counted["allocated"] <= (most or counted["allocated"])
    if name in ("whole", "profile.json"):  # one large block is older than the snapshot's history
        assert most - least == (MIB if name == "whole" else 0)


@pytest.mark.parametrize("save", [pickle.dumps, json.dumps])
@pytest.mark.parametrize(
    ("settings", "bounds"),
    [
        ({}, (20 * MIB + 512,) * 2),
        ({"expandable_segments": True}, (19 * MIB + 1024,) * 2),
        ({"roundup_power2_divisions": {"1": 4}}, (19 * MIB + 1024, None)),
    ],
)
def test_a_large_block_is_counted_with_what_pytorch_left_on_it(replay, save, settings, bounds):
    segments = [{"address": n << 30, "total_size": 20 * MIB} for n in (1, 2)]
    events = [
        {"action": action, "addr": n << 30, "size": size}
        for action in ("alloc", "free_requested", "free_completed")
        for n, size in ((1, 19 * MIB + 1), (2, 4))
    ]
    snapshot = {"segments": segments, "device_traces": [events], "allocator_settings": settings}
    assert allocated_bounds(replay(save(snapshot))) == bounds


def frames(*places):
    return [{"filename": file, "line": 7, "name": name} for file, name in places]


@pytest.mark.parametrize("save", [pickle.dumps, json.dumps])
def test_the_segments_of_an_old_version_have_their_blocks_in_a_history(replay, tmp_path, save):
    history = [{"addr": 4096, "real_size": 1000, "frames": frames(("größe 🙂.py", "build"))}]
    blocks = [
        {"size": 1024, "state": "active_allocated", "history": history},
        {"size": 512, "state": "active_allocated"},
        {"size": 512, "state": "active_pending_free", "history": history},
    ]
    segments = [{"device": 1, "address": 4096, "total_size": 2048, "blocks": blocks}]
    assert replay(save(segments))["peaks"] == {"cuda:1": 1512}
    page = run(BUILD / "millpond", "report", tmp_path / "trace", "-o", "-").stdout
    assert "größe 🙂.py:7 (build)" in page


@pytest.mark.parametrize(
    "wrapper", ["x/torch/optim/optimizer.py", "C:\\torch\\optim\\optimizer.py"]
)
def test_an_optimizer_of_the_programs_own_marks_steps(replay, wrapper):
    outside = frames(("train.py", "main"))
    inside = frames(("mine.py", "step"), (wrapper, "wrapper")) + outside
    events = [
        {"action": "alloc", "addr": n, "size": 1, "frames": inside if n % 2 else outside}
        for n in range(11)
    ]
    assert replay(pickle.dumps({"device_traces": [events]}))["steps"] == 5
    events[-1]["frames"] = []  # as on one of autograd's threads
    assert replay(pickle.dumps({"device_traces": [events]}))["steps"] == 5


# ---- The profiler's traces ----


@pytest.mark.parametrize("name", ["profile.json", "profile.json.gz"])
def test_a_real_profile_has_the_peak_that_pytorch_counted(real, name):
    result, counted = real(name)
    assert result["peaks"] == {"cuda:0": counted["allocated"], "host": 12345}
    assert (result["pytorch_reserved_bytes"], result["stderr"]) == (counted["reserved"], "")
    assert result["failed_run_needed_bytes"] > 1 << 39


def memory(time, address, size, total=None, **more):
    args = {"Device Type": 1, "Device Id": 0, "Addr": address, "Bytes": size}
    args |= {} if total is None else {"Total Allocated": total}
    return {"ph": "i", "name": "[memory]", "ts": time, "args": args} | more


def test_events_are_put_in_order_of_time_and_apart_by_process(replay):
    start = 7849905665337
    events = [
        memory(start + 0.003, 2, 30),
        memory(start + 0.001, 1, 50),
        memory(start + 0.002, 1, -50),
        memory(start + 0.004, 9, -7),
        memory(start, 1, 5, pid=2),
    ]
    for trace in (events, {"traceEvents": events}):
        assert replay(json.dumps(trace))["peaks"] == {"cuda:0": 57, "cuda:0#2": 5}


@pytest.mark.parametrize(
    ("rows", "peak"),
    [
        ([(1, 10, 110), (7, -60, 50), (2, 55, 105)], 110),  # blocks from before the trace
        ([(1, 10, 10), (2, 10, 520), (3, 100, 120)], 520),  # another thread's, come and gone
        ([(1, 90, 90), (2, 95, 95)], 95),  # freed by another thread
        ([(1, 10, 110), (2, 10, 20), (3, 50, 70)], 110),  # an older one, likewise
        ([(1, 10, 0), (1, 20, 0), (2, 5, 0)], 25),  # an allocator that keeps no total
    ],
)
def test_the_totals_make_up_for_what_the_profiler_did_not_see(replay, rows, peak):
    events = [memory(time, *row) for time, row in enumerate(rows)]
    assert replay(json.dumps({"traceEvents": events}))["peaks"] == {"cuda:0": peak}


@pytest.mark.parametrize("name", ["ProfilerStep#", "Optimizer.step#Adam.step"])
def test_steps_come_from_the_profiler_or_the_optimizer(replay, name):
    events = [memory(10 * n + 5, n, 8) for n in range(8)]
    for category in ("user_annotation", "gpu_user_annotation"):
        span = {"ph": "X", "cat": category, "name": name, "dur": 1}
        events += [span | {"ts": 10 * n} for n in range(8)]
    result = replay(json.dumps(events))
    assert (result["steps"], result["piling_up"][0]["blocks"]) == (8, 6)


def test_names_that_the_profiler_did_not_escape(replay):
    first, second = (json.dumps(memory(n, n, 8), indent=1) for n in (1, 2))
    event = '\ufeff{{"traceEvents": [\r\n{},\n{{"ph": "X", "name": "{}", "x": inf}},\n{},\n]}}'
    result = replay(event.format(first, "torch\\cuda\\utils.py \x01", second))
    assert (result["peaks"], result["stderr"]) == ({"cuda:0": 16}, "")
    result = replay(event.format(first, '{"device": "cpu"}(12): run', second))
    assert result["peaks"] == {"cuda:0": 16}
    assert ":13: warning: events that are not valid JSON were left out: 1" in result["stderr"]


def test_a_profile_that_is_cut_off_is_read_as_far_as_it_goes(replay):
    whole = json.dumps({"traceEvents": [memory(n, n, 1000) for n in range(3)]})
    for size in range(whole.index("}}") + 2, len(whole), 7):
        result = replay(whole[:size])
        assert result["peaks"] == {"cuda:0": 1000 * whole[:size].count("}}")}
        assert "cut off" in result["stderr"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"traceEvents": [{"ph": "X"}]}', "profile_memory=True"),
        ('{"traceEvents": [\n{"ph": "i", "name": "[memory]"}]}', ":2: the profiler's memory event"),
        ("[[0, 1], [[8], [9]]]", "neither a profiler's Chrome trace"),
        ('{"a": 1,\n\n"b" 2}', ":3: the JSON is damaged"),
        ("[" * 1000, "nests more than"),
        (b"\x28\xb5\x2f\xfd\0", "zstd -dc"),
    ],
)
def test_what_is_no_such_trace_is_named(replay, content, words):
    assert words in replay(content, status=2)["stderr"]


def test_a_title_in_brackets_is_not_json(replay):
    assert replay("[run 5]\nop,id,bytes,stream\nalloc,1,8,0\n")["peak_live_bytes"] == 8
