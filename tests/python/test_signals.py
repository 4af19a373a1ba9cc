"""Ctrl-C, and other signals, in calls that are blocked."""

import pytest

import millpond

MIB = 1 << 20
DEVICES = [
    pytest.param("host", marks=pytest.mark.apart),
    pytest.param("cuda:0", marks=[pytest.mark.gpu, pytest.mark.double_only]),
]


@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_ends_waits_and_copies(device):
    import numpy as np
    from blocking import assert_interrupted, busy

    pool, stream = millpond.Pool(device), millpond.Stream(device)
    data = bytearray(b"abcd")
    first = pool.buffer("u8[4]", data, stream)
    with busy(stream):
        late = pool.buffer("u8[4]", stream=stream)
        assert_interrupted(millpond.Event().wait)
        assert_interrupted(stream.synchronize)
        assert_interrupted(stream.record().wait, 100)
        assert_interrupted(millpond.Stream.borrow("host").wait, stream)
        assert_interrupted(late.tobytes)
        assert_interrupted(lambda: np.from_dlpack(late, device="cpu"))
        assert_interrupted(pool.buffer, "u8[4]", data, stream)
        data.clear()  # nothing holds it any longer
        assert pool.stats().live_blocks == 2
    assert first.tobytes() == b"abcd"
    assert len(late.tobytes()) == 4


@pytest.mark.parametrize("device", DEVICES)
def test_ctrl_c_ends_a_wait_for_memory(device):
    from blocking import assert_interrupted, busy

    pool, stream = millpond.Pool(device, limit="8MiB"), millpond.Stream(device)
    block = pool.alloc(8 * MIB, stream)
    with busy(stream):
        pool.free(block, stream)
        assert_interrupted(pool.set_limit, "2MiB")
        if device == "host":  # on a GPU, the request's stream does the waiting
            assert_interrupted(pool.alloc, 8 * MIB)
    assert pool.stats().limit_bytes == 8 * MIB
    pool.free(pool.alloc(8 * MIB))


@pytest.mark.parametrize("device", DEVICES)
def test_releases_and_exit_wait_for_no_stream(device):
    from blocking import busy

    pool, stream = millpond.Pool(device), millpond.Stream(device)
    for_ever = busy(stream)
    buffer = pool.buffer("u8[4]", b"abcd", stream)
    for_ever.__enter__()
    late = pool.buffer("u8[4]", stream=stream)
    assert not stream.record().done()
    del pool, stream, buffer, late, for_ever


@pytest.mark.apart
def test_a_handler_runs_during_the_wait_and_decides_whether_it_goes_on():
    import signal
    import sys

    from blocking import send_soon

    stream, go = millpond.Stream(), millpond.Event()
    stream.wait(go)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
    send_soon(signal.SIGTERM)
    with pytest.raises(SystemExit):
        stream.synchronize()
    signal.signal(signal.SIGINT, lambda *_: go.complete())
    send_soon()
    stream.synchronize()
    assert go.done()


@pytest.mark.apart
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_ctrl_c_ends_a_hooked_request(library):
    import importlib
    import threading

    from blocking import assert_interrupted, busy

    module = importlib.import_module(library)
    millpond.install(library.replace("torch", "torch.cpu"))
    millpond.set_limit("64MiB")
    pool, stream = millpond.default_pool(), millpond.Stream()
    block = pool.alloc(48 * MIB, stream)
    with busy(stream):
        pool.free(block, stream)
        assert_interrupted(lambda: module.empty(48 * MIB, dtype=module.uint8))
        assert_interrupted(lambda: module.zeros(48 * MIB, dtype=module.uint8))
        # A signal that another thread takes breaks no sleep, like one that comes between two.
        other = threading.Thread(target=threading.Event().wait, daemon=True)
        other.start()
        assert_interrupted(lambda: module.zeros(48 * MIB, dtype=module.uint8), thread=other)
    assert module.ones(48 * MIB, dtype=module.uint8)[-1] == 1


@pytest.mark.apart
def test_a_hooked_request_outlasts_a_signal_that_the_program_handles():
    import signal
    import threading

    import numpy as np
    from blocking import busy, send_soon

    millpond.install("numpy")
    millpond.set_limit("64MiB")
    pool, stream, seen = millpond.default_pool(), millpond.Stream(), []
    signal.signal(signal.SIGINT, lambda number, _: seen.append(number))
    block, work = pool.alloc(48 * MIB, stream), busy(stream)
    work.__enter__()
    pool.free(block, stream)
    send_soon()
    threading.Timer(0.2, work.__exit__, [None] * 3).start()
    assert np.zeros(48 * MIB, np.uint8)[-1] == 0
    assert seen == [signal.SIGINT]
