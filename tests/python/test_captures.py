"""Graph captures under the hooks, whichever library begins them."""

import pytest

import millpond

MIB = 1 << 20
both_ways = pytest.mark.parametrize("ours", [False, True], ids=["theirs", "ours"])


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_a_graph_holds_what_was_allocated_for_it_and_no_earlier_tensor(ours):
    import torch

    if ours:
        millpond.install("torch")
    x, side, graph = torch.ones(MIB).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        before, during = (torch.empty(400 * MIB, dtype=torch.uint8, device="cuda") for _ in "ab")
    with torch.cuda.graph(graph, stream=side):
        del during
        y = x.clone().clone()
    del before
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= 44 * MIB
    large = torch.empty(900 * MIB, dtype=torch.uint8, device="cuda")
    graph.replay()
    assert float(y.cpu().min()) == 1
    del graph, y, large
    torch.empty(990 * MIB, dtype=torch.uint8, device="cuda")  # which is more than leaves headroom


@pytest.mark.gpu
@pytest.mark.parametrize("device", [0, 1])
def test_a_graph_holds_the_pinned_memory_that_a_forked_stream_copies(device):
    import torch

    millpond.install("torch")
    if device >= torch.cuda.device_count():
        return
    host = torch.full((MIB,), 7, dtype=torch.uint8).pin_memory()
    torch.cuda.set_device(device)
    x, side = torch.zeros(MIB, dtype=torch.uint8).cuda(), torch.cuda.Stream()
    graph, pool = torch.cuda.CUDAGraph(), millpond.default_pool("cuda:0", pinned=True)
    with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x.copy_(host, non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
    del host
    torch._C._host_emptyCache()
    with torch.cuda.device(0):
        others = [torch.zeros(MIB, dtype=torch.uint8).pin_memory() for _ in range(4)]
    graph.replay()
    assert int(x.cpu().min()) == 7
    del graph, others
    torch.cuda.synchronize()
    torch._C._host_emptyCache()
    assert pool.stats().committed_bytes == 0


@pytest.mark.gpu
@pytest.mark.double_only
@pytest.mark.parametrize("whose", ["cupy", "torch"])
def test_pytorch_works_in_another_librarys_capture_and_its_graph_holds_the_memory(whose):
    import cupy
    import torch

    millpond.install("torch")
    x, host = torch.ones(MIB).cuda(), torch.full((MIB,), 2.0).pin_memory()
    y, z = torch.empty_like(x), torch.empty_like(x)
    if whose == "cupy":
        theirs = cupy.cuda.Stream(non_blocking=True)
        stream = torch.cuda.ExternalStream(theirs.ptr)
    else:
        stream = torch.cuda.Stream()
        theirs = cupy.cuda.Stream.from_external(stream)
    with torch.cuda.stream(stream):
        earlier = torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
        theirs.begin_capture()
        y.copy_(x.clone())
        z.copy_(host, non_blocking=True)
        del earlier, host
        with pytest.raises(torch.OutOfMemoryError, match="capture"):
            torch.empty(700 * MIB, dtype=torch.uint8, device="cuda")
        if whose == "torch":
            millpond.trim()
        graph = theirs.end_capture()
        bystanders = [torch.zeros(MIB).cuda() for _ in range(4)]
        torch.zeros(MIB).pin_memory()
    torch.empty(600 * MIB, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    graph.launch(theirs)
    torch.cuda.synchronize()
    assert (float(y.cpu().min()), float(z.cpu().min())) == (1, 2)
    assert not any(each.cpu().any() for each in bystanders)
    assert millpond.explain("cuda:0").graph_bytes == 4 * MIB
    del graph
    assert millpond.explain("cuda:0").graph_bytes == 0


@pytest.mark.gpu
def test_cupy_allocates_in_its_own_capture_and_no_trim_ruins_that():
    import cupy
    import numpy as np

    millpond.install("cupy")
    ones, out = cupy.asarray(np.ones(MIB, np.uint8)), cupy.empty(MIB, "u1")
    cupy.empty(20 * MIB, "u1")
    stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    stream.begin_capture()
    with stream:
        scratch = cupy.empty(MIB, "u1")
        scratch.data.copy_from_device_async(ones.data, MIB)
        out.data.copy_from_device_async(scratch.data, MIB)
        address = scratch.data.ptr
        del scratch
    millpond.trim()
    cupy.get_default_memory_pool().free_all_blocks()
    graph = stream.end_capture()
    cupy.get_default_memory_pool().free_all_blocks()
    with stream:
        assert address not in [each.data.ptr for each in [cupy.empty(MIB, "u1") for _ in range(8)]]
    graph.launch(stream)
    assert out.get(stream=stream).min() == 1


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_cupy_captures_again_and_again_in_the_memory_that_it_warmed_up_with(ours):
    import cupy
    import numpy as np

    if ours:
        millpond.install("cupy")
    out, stream = cupy.empty(MIB, "u1"), cupy.cuda.Stream(non_blocking=True)

    def work(value):
        scratch = cupy.empty(600 * MIB, "u1")
        scratch.data.memset_async(value, MIB, stream)
        out.data.copy_from_device_async(scratch.data, MIB)

    with stream:
        work(0)
        for value in range(1, 6):
            stream.begin_capture()
            work(value)
            graph = stream.end_capture()
            graph.launch()
            assert np.all(out.get() == value)
            del graph


@pytest.mark.gpu
@both_ways
def test_a_tensor_that_two_streams_of_a_capture_used_needs_no_wait_afterwards(ours):
    import torch

    if ours:
        millpond.install("torch")
    x, side, graph = torch.ones(MIB).cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        earlier = torch.empty(100 * MIB, dtype=torch.uint8, device="cuda")
    address, capturing = earlier.data_ptr(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=capturing):
        x.clone()
        earlier.record_stream(capturing)
        del earlier
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        assert torch.empty(100 * MIB, dtype=torch.uint8, device="cuda").data_ptr() == address
    assert not ours or millpond.stats("cuda:0").thread_waits == 0


@pytest.mark.gpu
@pytest.mark.double_only
@both_ways
def test_a_capture_on_one_gpu_leaves_another_all_its_memory(ours):
    from concurrent.futures import ThreadPoolExecutor

    import torch

    if ours:
        millpond.install("torch")
    x, graph = torch.ones(MIB).cuda(), torch.cuda.CUDAGraph()
    x.to("cuda:1").to("cuda:0")

    def take(size):
        with torch.cuda.stream(torch.cuda.Stream(1)):
            return len(torch.empty(size, dtype=torch.uint8, device="cuda:1"))

    with ThreadPoolExecutor(1) as other, torch.cuda.stream(torch.cuda.Stream()):
        other.submit(take, 600 * MIB).result()
        graph.capture_begin(capture_error_mode="thread_local")
        y = x.clone()
        assert other.submit(take, 700 * MIB).result() == 700 * MIB
        graph.capture_end()
        graph.replay()
        assert float(y.cpu().min()) == 1


@pytest.mark.gpu
def test_a_capture_that_no_hook_sees_survives_numba_and_dlpack():
    import time

    import numpy as np
    import torch
    from numba import cuda

    millpond.install("numba")
    x, graph, pool = torch.ones(MIB).cuda(), torch.cuda.CUDAGraph(), millpond.Pool("cuda:0")
    with torch.cuda.stream(torch.cuda.Stream()):
        lent = torch.from_dlpack(millpond.from_dlpack(x))
        torch.from_dlpack(pool.buffer(f"u8[{300 * MIB}]"))
    cuda.device_array(100 * MIB, np.uint8)
    stream = millpond.Stream("cuda:0")
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        y = x.clone()
        del lent
        time.sleep(0.2)  # a deleter's wait would be on a thread of millpond's
        kept = cuda.device_array(MIB, np.uint8), pool.alloc(4 * MIB, stream)
    graph.replay()
    assert float(y.cpu().min()) == 1
    pool.free(kept[1], stream)


@pytest.mark.gpu
def test_a_graph_holds_what_rmm_allocated_for_it_and_no_free_ruins_the_capture():
    import cupy
    import rmm
    from rmm.pylibrmm.stream import Stream

    millpond.install("rmm")
    resource, stream = rmm.mr.get_per_device_resource(0), cupy.cuda.Stream(non_blocking=True)
    earlier, named = resource.allocate(100 * MIB), Stream(stream)
    stream.begin_capture()
    scratch = resource.allocate(4 * MIB, named)
    cupy.cuda.runtime.memsetAsync(scratch, 0, 4 * MIB, stream.ptr)
    resource.deallocate(scratch, 4 * MIB, named)
    resource.deallocate(earlier, 100 * MIB, named)
    graph = stream.end_capture()
    millpond.trim()
    assert millpond.explain("cuda:0").graph_bytes == 4 * MIB
    graph.launch(stream)
    stream.synchronize()


@pytest.mark.gpu
def test_pinned_memory_that_is_freed_while_its_stream_captures_serves_again_afterwards():
    import torch

    millpond.install("torch")
    out, pool = torch.empty(4 * MIB, device="cuda"), millpond.default_pool("cuda:0", pinned=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(10):
            host, graph = torch.empty(4 * MIB, pin_memory=True), torch.cuda.CUDAGraph()
            out.copy_(host, non_blocking=True)
            graph.capture_begin()
            out.clone()
            del host
            graph.capture_end()
            torch.cuda.synchronize()
    assert pool.stats().committed_bytes <= 48 * MIB
