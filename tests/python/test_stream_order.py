"""Programs that are right on their library's own allocator, by what that does and not what it says.

Most run both ways, which shows that they ask for no more than the library gives.
"""

import gc

import pytest
from conftest import call_apart, gpu_launcher

import millpond

MIB = 1 << 20
both_ways = pytest.mark.parametrize("ours", [False, True], ids=["theirs", "ours"])


def random_programs(ours, seeds):
    """Prints whether each read the right data. Some streams only read, so no pool meets them."""
    import ctypes
    import random

    import torch

    if ours:
        millpond.install("torch")
    torch.cuda.set_per_process_memory_fraction(160 * MIB / torch.cuda.mem_get_info()[1])
    writers = [torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
    streams = [*writers, torch.cuda.Stream()]
    seen = torch.empty(4096, 64, dtype=torch.uint8, device="cuda")
    memset = ctypes.CDLL("libcuda.so.1").cuMemsetD8Async
    memset.argtypes = [ctypes.c_void_p, ctypes.c_ubyte, ctypes.c_size_t, ctypes.c_void_p]

    class Program:
        def __init__(self, seed):
            self.random, self.expected = random.Random(seed), []
            self.tensors, self.graphs = [], []
            self.owed = {stream: set() for stream in writers}  # waits, in place of record_stream

        def new_tensor(self, stream):
            for reader in self.owed[stream]:
                stream.wait_stream(reader)
            self.owed[stream].clear()
            size = self.random.choice([4096, 700_000, 3 * MIB, 24 * MIB])
            size, value = self.random.randrange(size // 4, size), self.random.randrange(1, 256)
            with torch.cuda.stream(stream):
                tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
            assert memset(tensor.data_ptr(), value, size, stream.cuda_stream) == 0
            return tensor, value

        def look_at(self, tensor, value, stream):
            with torch.cuda.stream(stream):
                for at in (0, self.random.randrange(len(tensor) - 64), len(tensor) - 64):
                    seen[len(self.expected)].copy_(tensor[at : at + 64])
                    self.expected.append(value)

        def allocate(self):
            stream = self.random.choice(writers)
            self.tensors.append((*self.new_tensor(stream), stream, set()))

        def read(self):
            tensor, value, home, readers = self.random.choice(self.tensors)
            stream = self.random.choice(streams)
            stream.wait_stream(home)
            self.look_at(tensor, value, stream)
            readers.add(stream)

        def free(self):
            tensor, _, home, readers = self.tensors.pop(self.random.randrange(len(self.tensors)))
            for reader in sorted(readers - {home}, key=streams.index):
                if self.random.random() < 0.25:
                    tensor.record_stream(reader)
                else:
                    self.owed[home].add(reader)

        def capture(self):
            (source, value), graph = self.new_tensor(writers[0]), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=writers[1]):
                output = source.clone().clone()
            self.graphs.append([graph, source, output, value, writers[0]])

        def replay(self):
            entry, stream = self.random.choice(self.graphs), self.random.choice(streams)
            graph, _, output, value, last = entry
            stream.wait_stream(last)
            with torch.cuda.stream(stream):
                graph.replay()
            self.look_at(output, value, stream)
            entry[-1] = stream

        def drop_graph(self):
            self.owed[writers[0]].add(self.graphs.pop()[-1])  # for the sake of its source

        def step(self):
            steps = [self.allocate] * 30 + [lambda: self.random.choice(streams).synchronize()] * 8
            steps += [torch.cuda.empty_cache]
            steps += [self.read] * 30 + [self.free] * 25 if self.tensors else []
            steps += [self.replay] * 6 + [self.drop_graph] * 2 if self.graphs else [self.capture]
            try:
                self.random.choice(steps)()
            except torch.OutOfMemoryError:
                for _ in range(len(self.tensors) // 2):
                    self.free()

    for seed in seeds:
        program = Program(seed)
        for _ in range(400):
            program.step()
        torch.cuda.synchronize()
        expected = torch.tensor(program.expected, dtype=torch.uint8)[:, None]
        print(seed, bool((seen.cpu()[: len(expected)] == expected).all()), flush=True)
        del program
        gc.collect()


def test_random_programs_read_the_right_data_whenever_they_do_on_pytorchs_allocator(tmp_path):
    theirs, ours = (
        call_apart(
            random_programs, tmp_path, gpu_launcher("1GiB"), ours=each, seeds=list(range(8))
        ).stdout.splitlines()
        for each in (False, True)
    )
    assert theirs == [f"{seed} True" for seed in range(8)]
    assert ours == theirs


@pytest.mark.gpu
@both_ways
def test_a_request_with_room_waits_for_no_other_stream_even_after_a_graph_has_died(ours):
    import torch
    from gpu import stalled

    if ours:
        millpond.install("torch")
    x, graph, side = torch.ones(MIB).cuda(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        y = x.clone()
    held = torch.empty(512, device="cuda"), torch.empty(8 * MIB, device="cuda")
    del held
    with stalled(side.cuda_stream):
        del graph, y
        torch.empty(512, device="cuda")
        torch.empty(8 * MIB, device="cuda")
    assert not ours or millpond.stats("cuda:0").thread_waits == 0


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_a_request_at_the_limit_waits_for_a_stream_that_only_read(ours):
    import threading

    import torch

    if ours:
        millpond.install("torch")
    side, reader, go = torch.cuda.Stream(), torch.cuda.Stream(), millpond.Event()
    ones, out = (
        torch.ones(MIB, dtype=torch.uint8).cuda(),
        torch.zeros(MIB, dtype=torch.uint8).cuda(),
    )
    twos = torch.full((MIB,), 2, dtype=torch.uint8).cuda()
    with torch.cuda.stream(side):
        batch = torch.empty(600, MIB, dtype=torch.uint8, device="cuda")
        batch[300].copy_(ones)
    torch.cuda.synchronize()
    millpond.Stream.borrow("cuda:0", reader.cuda_stream).wait(go)
    with torch.cuda.stream(reader):
        out.copy_(batch[300])
    del batch
    threading.Timer(0.3, go.complete).start()
    for row in torch.empty(900, MIB, dtype=torch.uint8, device="cuda"):
        row.copy_(twos)
    torch.cuda.current_stream().synchronize()
    torch.cuda.synchronize()
    assert int(out.cpu().max()) == 1
    assert torch.cuda.memory_stats()["num_alloc_retries"] == 1


@pytest.mark.gpu
def test_a_request_grows_the_pool_while_another_thread_has_yet_to_complete_an_event():
    import threading

    import cupy

    millpond.install("cupy")
    go = millpond.Event()
    millpond.Stream("cuda:0").wait(go)
    threading.Timer(0.3, go.complete).start()
    assert cupy.empty(8 * MIB, "u1").data.ptr


@pytest.mark.gpu
def test_no_library_gets_what_another_freed_on_the_same_stream_before_the_device_is_waited_for():
    import cupy
    import torch

    millpond.install("torch", "cupy")
    for pinned in (False, True):
        torch.empty(1, device="cuda")
        cupy.empty(1)
        tensor = torch.empty(MIB, device="cpu" if pinned else "cuda", pin_memory=pinned)
        theirs = cupy.cuda.alloc_pinned_memory if pinned else cupy.cuda.alloc
        address = tensor.data_ptr()
        del tensor
        torch.cuda.current_stream().synchronize()
        others = [theirs(4 * MIB) for _ in range(4)]
        assert all(abs(other.ptr - address) >= 4 * MIB for other in others)


@pytest.mark.gpu
def test_cupy_streams_that_come_and_go_do_not_pile_memory_up():
    import cupy

    millpond.install("cupy")
    for _ in range(50):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            cupy.empty(10 * MIB, "u1")
            stream.synchronize()
        del stream
    stats = millpond.stats("cuda:0")
    assert stats.thread_waits == 0
    assert stats.committed_bytes <= 40 * MIB


@pytest.mark.gpu
def test_cupy_frees_under_one_of_pytorchs_streams_wait_for_that_alone():
    import cupy
    import torch

    millpond.install("cupy")
    side = torch.cuda.Stream()
    for _ in range(50):
        array = cupy.empty(10 * MIB, "u1")
        with torch.cuda.stream(side), cupy.cuda.Stream.from_external(side):
            del array
        side.synchronize()
    stats = millpond.stats("cuda:0")
    assert stats.thread_waits == 0
    assert stats.committed_bytes <= 40 * MIB


@pytest.mark.gpu
@pytest.mark.double_only
def test_an_external_stream_may_be_destroyed_while_it_is_current():
    import cupy
    import torch

    millpond.install("torch", "cupy")
    for wrap in (cupy.cuda.Stream.from_external, lambda s: cupy.cuda.ExternalStream(s.cuda_stream)):
        for _ in range(25):  # nor does their memory pile up
            earlier, handle = cupy.empty(10 * MIB, "u1"), cupy.cuda.runtime.streamCreate()
            stream = torch.cuda.ExternalStream(handle)
            with wrap(stream), torch.cuda.stream(stream):
                later = cupy.empty(10 * MIB, "u1"), torch.empty(3 * MIB, device="cuda")
                cupy.cuda.runtime.streamDestroy(handle)
                del earlier, later
    assert millpond.stats("cuda:0").committed_bytes <= 300 * MIB
    millpond.trim()
    assert millpond.stats("cuda:0").committed_bytes == 0


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_a_request_leaves_a_green_context_current(ours):
    import ctypes
    from concurrent.futures import ThreadPoolExecutor

    import torch

    if ours:
        millpond.install("torch")
    torch.empty(1, device="cuda")
    driver, double = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libmillpond-double.so")
    double.double_green_context.restype = ctypes.c_void_p
    green, current = ctypes.c_void_p(double.double_green_context(0)), ctypes.c_void_p()
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(driver.cuCtxSetCurrent, green).result() == 0
        thread.submit(torch.empty, 1, device="cuda").result()
        thread.submit(driver.cuCtxGetCurrent, ctypes.byref(current)).result()
    assert current.value == green.value


@pytest.mark.gpu
@both_ways
@pytest.mark.parametrize("on_default", [False, True])
def test_pinned_memory_waits_for_all_that_a_recorded_stream_had_queued_by_the_free(
    ours, on_default
):
    import torch

    if ours:
        millpond.install("torch")
    host, out = torch.ones(MIB).pin_memory(), torch.empty(MIB, device="cuda")
    with torch.cuda.stream(None if on_default else torch.cuda.Stream()):
        out.copy_(host, non_blocking=True)
        torch.cuda.synchronize()
        out[64:].copy_(torch.from_numpy(host.numpy()[64:]), non_blocking=True)  # as a kernel might
    del host
    others = [torch.zeros(MIB).pin_memory() for _ in range(4)]
    torch.cuda.synchronize()
    assert float(out.cpu().min()) == 1 > others[0].max()


@pytest.mark.gpu
@pytest.mark.double_only
def test_neither_growing_pinned_batches_nor_a_neighbour_that_fills_the_gpu_cause_a_wait():
    import ctypes
    import time

    import torch

    millpond.install("torch")
    for size in range(20, 128, 4):
        torch.empty(size * MIB, dtype=torch.uint8, pin_memory=True)
    pinned = millpond.default_pool("cuda:0", pinned=True).stats()
    assert pinned.committed_bytes <= 4 * 128 * MIB

    torch.empty(300 * MIB, dtype=torch.uint8, device="cuda")
    held = millpond.stats("cuda:0").committed_bytes
    size = ctypes.c_size_t(torch.cuda.mem_get_info()[0] - 4 * MIB)
    assert ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), size) == 0
    time.sleep(1.2)
    torch.empty(2 * MIB, dtype=torch.uint8, device="cuda")
    stats = millpond.stats("cuda:0")
    assert (pinned.thread_waits, stats.thread_waits, stats.committed_bytes) == (0, 0, held)


@pytest.mark.gpu
@pytest.mark.double_only
@pytest.mark.parametrize("whose", ["cupy", "torch"])
def test_a_peer_that_cupy_lets_in_reaches_an_array_and_is_waited_for(whose):
    import cupy
    import torch
    from cupy._core import _kernel

    millpond.install(whose)
    if whose == "cupy":
        array = cupy.empty(8 * MIB, "u1")
    else:
        array = cupy.from_dlpack(torch.empty(8 * MIB, dtype=torch.uint8, device="cuda"))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Device(1):
        _kernel._check_peer_access(array, 1)  # as a kernel's launch does
        cupy.cuda.runtime.memsetAsync(array.data.ptr, 0, 8 * MIB, 0)
    del array
    millpond.trim()  # the double allows no unmapping under work
    assert millpond.stats("cuda:0").committed_bytes == 0


@pytest.mark.gpu
def test_numba_memory_outlasts_work_on_a_stream_that_numba_did_not_make():
    import numpy as np
    from cuda.core import Stream
    from gpu import stalled
    from numba import cuda

    millpond.install("numba")
    array, out = cuda.to_device(np.ones(MIB, np.uint8)), cuda.device_array(MIB, np.uint8)
    address, side = array.__cuda_array_interface__["data"][0], millpond.Stream("cuda:0")
    cuda.device_array(8 * MIB, np.uint8)
    cuda.synchronize()
    millpond.explain("cuda:0")
    with stalled(side.native), cuda.defer_cleanup():
        out.copy_to_device(array, stream=Stream.from_handle(side.native))
        del array
    others = [cuda.device_array(MIB, np.uint8) for _ in range(8)]
    assert address not in [other.__cuda_array_interface__["data"][0] for other in others]
    side.synchronize()
    assert out.copy_to_host().min() == 1

    before = millpond.stats("cuda:0").committed_bytes
    for _ in range(100):  # nor does what it frees pile up
        cuda.device_array(8 * MIB, np.uint8)
    assert millpond.stats("cuda:0").committed_bytes <= before + 100 * MIB


@pytest.mark.gpu
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_dlpack_consumers_stream_may_still_be_reading_when_it_lets_go(wrapped):
    import time

    import torch

    pool, side = millpond.Pool("cuda:0"), torch.cuda.Stream()
    out, buffer = torch.zeros(MIB, dtype=torch.uint8).cuda(), pool.buffer(f"u8[{MIB}]", b"\1" * MIB)
    if wrapped:  # then it has a deleter
        buffer = millpond.from_dlpack(buffer)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        out.copy_(torch.from_dlpack(buffer))
    del buffer
    others = [pool.buffer(f"u8[{MIB}]", b"\2" * MIB) for _ in range(4)]
    torch.cuda.synchronize()
    assert int(out.cpu().max()) == 1
    del others
    for _ in range(1000):  # a deleter runs on a thread of millpond's
        if pool.stats().live_bytes:
            time.sleep(0.01)
    pool.trim()
    assert pool.stats().committed_bytes == 0


@pytest.mark.gpu
@pytest.mark.double_only
def test_ctrl_c_ends_a_wait_for_the_whole_device():
    import ctypes

    import torch
    from blocking import assert_interrupted

    millpond.install("torch")
    millpond.set_limit("12MiB", "cuda:0")
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        torch.empty(2 * MIB, device="cuda")
    double = ctypes.CDLL("libmillpond-double.so")
    double.double_stall.restype = ctypes.c_void_p
    stall = double.double_stall(0, ctypes.c_void_p(side.cuda_stream))
    for call in (
        millpond.trim,
        torch.cuda.empty_cache,
        lambda: torch.empty(2 * MIB, device="cuda"),
    ):
        assert_interrupted(call)
        assert millpond.stats("cuda:0").committed_bytes == 8 * MIB
    double.double_resume(ctypes.c_void_p(stall))
    millpond.trim()
    assert millpond.stats("cuda:0").committed_bytes == 0


@pytest.mark.gpu
def test_ctrl_c_in_pytorchs_first_request_is_raised_and_the_limit_holds():
    import ctypes
    import functools
    import operator
    import os
    import signal

    import torch

    os.environ["MILLPOND_LIMIT"] = "4GiB"
    millpond.install("torch")
    torch.cuda.init()
    interrupt = functools.partial(getattr(ctypes.CDLL(None), "raise"), signal.SIGINT)
    request = functools.partial(torch.empty, 1, device="cuda")
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.call, [interrupt, request]))  # no Python code runs between the two
    with pytest.raises(torch.OutOfMemoryError):
        torch.empty(5 << 30, dtype=torch.uint8, device="cuda")
    assert millpond.last_verdict().limit_bytes == 4 << 30


@pytest.mark.gpu
def test_pytorchs_figures_and_its_fraction_are_of_its_own_memory():
    import cupy
    import torch

    millpond.install("torch", "cupy")
    total = torch.cuda.mem_get_info(0)[1]
    torch.cuda.set_per_process_memory_fraction(256 * MIB / total, 0)
    if torch.cuda.device_count() > 1:
        torch.cuda.set_per_process_memory_fraction(0.5, 1)
        assert torch.cuda.get_per_process_memory_fraction(1) == 0.5
        assert not torch._C._cuda_hasPrimaryContext(1)
    held = cupy.empty(300 * MIB, "u1"), torch.empty(200 * MIB, dtype=torch.uint8, device="cuda")
    for size in (20, 30, 40, 50):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
    assert torch.cuda.max_memory_reserved() <= 256 * MIB
    with pytest.raises(torch.OutOfMemoryError, match=r"limit is 256.*library's own"):
        torch.empty(60 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == len(held[1])


@pytest.mark.gpu
def test_nccl_is_told_that_pages_move_so_it_registers_no_segment():
    import os

    os.environ["PYTORCH_ALLOC_CONF"] = given = "roundup_power2_divisions:[256:1,512:2]"
    import torch

    with pytest.warns(RuntimeWarning, match=": roundup_power2_divisions has no"):
        millpond.install("torch")
    torch.empty(1, device="cuda")
    settings = torch._C._accelerator_getAllocatorSettings()
    assert settings == f"{given},expandable_segments:True"


@pytest.mark.gpu
@pytest.mark.double_only
def test_ctrl_c_ends_the_wait_in_a_free_of_rmms():
    import ctypes
    import time

    import rmm
    from blocking import assert_interrupted

    millpond.install("rmm")
    resource, side = rmm.mr.get_per_device_resource(0), millpond.Stream("cuda:0")
    block, double = resource.allocate(100 * MIB), ctypes.CDLL("libmillpond-double.so")
    double.double_stall.restype = ctypes.c_void_p
    stall = double.double_stall(0, ctypes.c_void_p(side.native))

    def free_and_go_on():
        resource.deallocate(block, 100 * MIB)
        for _ in range(1000):
            time.sleep(0.01)

    assert_interrupted(free_and_go_on)
    double.double_resume(ctypes.c_void_p(stall))
    assert millpond.stats("cuda:0").live_bytes == 0


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_another_gpus_stream_may_go_after_a_free_during_a_capture_on_that_gpu(ours):
    import ctypes

    import torch

    if ours:
        millpond.install("torch")
    driver, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    x = torch.empty(64 * MIB, dtype=torch.uint8, device="cuda:0")
    with torch.cuda.device(1):
        y, graph = torch.empty(8, device="cuda"), torch.cuda.CUDAGraph()
        assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
        x.record_stream(torch.cuda.ExternalStream(handle.value))
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            y.clone()
            del x
        assert not ours or millpond.stats("cuda:0").live_bytes == 0
        assert driver.cuStreamDestroy_v2(handle) == 0
    torch.empty(128 * MIB, dtype=torch.uint8, device="cuda:0")


@pytest.mark.gpu
@pytest.mark.double_only
@pytest.mark.parametrize("reader_is", ["default", "aside", "capturing"])
def test_a_free_during_another_gpus_capture_waits_for_that_gpus_reads(reader_is):
    import ctypes

    import torch

    millpond.install("torch")
    x, twos = (torch.full((MIB,), value, dtype=torch.uint8).cuda(0) for value in (1, 2))
    out = torch.zeros(MIB, dtype=torch.uint8).cuda(1)
    out.copy_(twos)  # turns peer access on
    for device in (0, 1):
        torch.cuda.synchronize(device)
    with torch.cuda.device(1):
        capturing, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        streams = {"default": torch.cuda.default_stream(), "capturing": capturing}
        reader = streams.get(reader_is) or torch.cuda.Stream()
        copy = ctypes.CDLL("libcuda.so.1").cuMemcpyAsync
        copy.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
        assert copy(out.data_ptr(), x.data_ptr(), MIB, reader.cuda_stream) == 0
        x.record_stream(reader)
        with torch.cuda.stream(capturing):
            graph.capture_begin()
            y = torch.empty(8, device="cuda").clone()
            del x, y
            graph.capture_end()
    later = [twos.clone() for _ in range(4)]
    assert all(int(each.cpu().min()) == 2 for each in later)
    torch.cuda.synchronize(1)
    assert int(out.cpu().max()) == 1


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_a_recorded_stream_may_go_after_a_free_during_cupys_capture(ours):
    import ctypes
    import threading

    import cupy
    import torch

    if ours:
        millpond.install("torch", "cupy")
    driver, handle, stop = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), threading.Event()
    torch.empty(1, device="cuda")

    def capture():
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(mode=cupy.cuda.runtime.streamCaptureModeRelaxed)
            while not stop.is_set():
                cupy.cuda.alloc(512)
            stream.end_capture()

    thread = threading.Thread(target=capture)
    thread.start()
    try:
        for _ in range(10_000):
            x = torch.empty(512, device="cuda")
            assert driver.cuStreamCreate(ctypes.byref(handle), 1) == 0
            x.record_stream(torch.cuda.ExternalStream(handle.value))
            del x
            assert driver.cuStreamDestroy_v2(handle) == 0
    finally:
        stop.set()
        thread.join()
