"""A recording whose file stalls, or whose descriptor the program closes."""

import gzip
import signal
import subprocess
import sys

import pytest
from conftest import call_apart

STALLED = """
import os, sys, threading, time
import millpond, numpy

millpond.install("numpy")
os.mkfifo("pipe")
never_read = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
done = 0

def churn():
    global done
    while True:
        numpy.empty(2000)
        done += 1

def await_stall():
    while True:
        before = done
        time.sleep(0.3)
        if done == before > 30000:
            return
"""


@pytest.fixture
def stalled(tmp_path):
    programs = []

    def stalled(body):
        command = [sys.executable, "-c", STALLED + body]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        programs.append(subprocess.Popen(command, cwd=tmp_path, text=True, **pipes))
        return programs[-1]

    yield stalled
    for program in programs:
        program.kill()
        program.communicate()


@pytest.mark.parametrize("leave", ["os._exit(7)", "sys.exit(7)"])
def test_the_other_threads_go_on_and_the_process_exits(stalled, leave):
    program = stalled(f"""
with millpond.record("pipe"):
    threading.Thread(target=churn, daemon=True).start()
    await_stall()
    millpond.stats(), millpond.explain(), millpond.set_limit("1GiB")
    if (child := os.fork()) == 0:
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    {leave}
""")
    assert "is cut off, as the file has stalled" in program.communicate(timeout=60)[1]
    assert program.returncode == 7


@pytest.mark.parametrize("work", ["churn()", "worker.start(); worker.join()"])
def test_ctrl_c_ends_the_wait(stalled, work):
    program = stalled(f"""
worker = threading.Thread(target=churn, daemon=True)
threading.Thread(target=lambda: (await_stall(), print(flush=True)), daemon=True).start()
with millpond.record("pipe"):
    {work}
""")
    assert program.stdout.readline() == "\n"
    program.send_signal(signal.SIGINT)
    assert program.communicate(timeout=60)[1].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(
    ("number", "work"),
    [(signal.SIGTERM, "work()"), (signal.SIGINT, "pool.submit(work).result()")],
)
def test_a_signal_with_a_handler_frees_a_program_that_waits_for_its_work(stalled, number, work):
    program = stalled(f"""
import concurrent.futures, signal

def work():
    global done
    for done in range(100000):
        numpy.empty(2000)

threading.Thread(target=lambda: (await_stall(), print(flush=True)), daemon=True).start()
with millpond.record("pipe"), concurrent.futures.ThreadPoolExecutor() as pool:
    signal.signal({number}, lambda *_: sys.exit(7))
    {work}
""")
    assert program.stdout.readline() == "\n"
    program.send_signal(number)
    assert "was holding up the program" in program.communicate(timeout=60)[1]
    assert program.returncode == 7


def close_descriptors(path):
    import os
    from pathlib import Path

    import millpond

    pool = millpond.default_pool()
    with millpond.record(path):
        pool.alloc(111)
        os.closerange(3, 4096)
        own = [os.open("own", os.O_WRONLY | os.O_CREAT) for _ in range(20)]
        pool.alloc(222)
    for descriptor in own:
        os.close(descriptor)
    assert Path("own").read_bytes() == b""


@pytest.mark.parametrize("path", ["run.csv", "run.csv.gz"])
def test_a_daemon_that_closes_every_descriptor_keeps_its_recording(tmp_path, path):
    assert call_apart(close_descriptors, tmp_path, path=path).stderr == ""
    with (gzip.open if path.endswith(".gz") else open)(tmp_path / path, "rt") as file:
        assert [row.split(",")[2] for row in file] == ["bytes", "0", "111", "222"]
