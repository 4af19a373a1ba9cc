"""The settings, profilers and errors of CuPy, Numba and RMM under the hook."""

import pytest

import millpond

MIB = 1 << 20
pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("how", ["before", "after", "environment"])
def test_cupys_limit_caps_its_own_share_and_lifts_no_other(how):
    import os

    if how == "environment":
        os.environ["CUPY_GPU_MEMORY_LIMIT"] = str(32 * MIB)
    import cupy

    if how == "before":
        cupy.get_default_memory_pool().set_limit(32 * MIB)
    millpond.install("cupy")
    pool = cupy.get_default_memory_pool()
    if how == "after":
        pool.set_limit(size=32 * MIB)
    millpond.set_limit("128MiB", "cuda:0")
    millpond.default_pool("cuda:0").alloc(64 * MIB)
    kept = cupy.empty(30 * MIB, "u1")
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit set to: 33,554,432"):
        cupy.empty(3 * MIB, "u1")
    assert (pool.used_bytes(), pool.get_limit()) == (kept.nbytes, 32 * MIB)
    for lift in ({"size": 0}, {"fraction": 0.9}):
        pool.set_limit(**lift)
        cupy.empty(3 * MIB, "u1")
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit is 128"):
            cupy.empty(64 * MIB, "u1")
    assert pool.used_bytes() == kept.nbytes
    pool.set_limit(31 * MIB)
    assert pool.total_bytes() == pool.get_limit()
    with pytest.raises(ValueError, match="out of range"):
        pool.set_limit(fraction=2)


def test_cupys_memory_hooks_see_what_they_see_on_its_own_pool():
    import io
    import re

    import cupy
    from cupy.cuda import memory_hooks

    def profile():
        log, lines = io.StringIO(), memory_hooks.LineProfileHook()
        with memory_hooks.DebugPrintHook(log), lines:
            for size in (MIB + 1, MIB + 1, 0):
                cupy.empty(size, "u1")
            kept = [cupy.empty(size, "u1") for size in (MIB, 1000, 1000, 3 * MIB)]
            kept[0].data.mem.free()
            pool = cupy.get_default_memory_pool()
            figures = pool.used_bytes(), pool.free_bytes(), pool.total_bytes()
            del kept
        pool.free_all_blocks()
        lines.print_report(report := io.StringIO())
        rows = re.sub(r'"(mem_ptr|pmem_id)":[^,}]*', "", log.getvalue())
        return rows, figures, report.getvalue().splitlines()[0]

    theirs = profile()
    millpond.install("cupy")
    assert profile() == theirs
    assert [theirs[0].count(f'"{hook}"') for hook in ("alloc", "malloc", "free")] == [4, 7, 6]

    with memory_hooks.DebugPrintHook(log := io.StringIO()), pytest.raises(MemoryError):
        cupy.empty(1 << 40, "u1")
    assert re.findall(r'"hook":"(\w+)".*"mem_ptr":0', log.getvalue()) == ["alloc", "malloc"]


def test_errors_keep_their_type_message_and_verdict_in_a_copy():
    import copy
    import pickle

    import cupy
    from numba import cuda

    millpond.install("cupy", "numba")
    millpond.set_limit("8MiB", "cuda:0")
    for make in (cupy.empty, cuda.device_array):
        with pytest.raises(Exception, match="limit is 8") as caught:
            make(16 * MIB, "u1")
        error = caught.value
        for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error), copy.deepcopy(error)):
            assert (type(twin), str(twin), twin.verdict) == (type(error), str(error), error.verdict)
        assert error.verdict.limit_bytes == 8 * MIB
        assert b"millpond." not in pickle.dumps(error)


@pytest.mark.double_only
def test_numba_gives_memory_back_and_goes_on_after_closing():
    import gc

    import numpy as np
    from numba import cuda

    def held():
        return millpond.stats("cuda:0").committed_bytes

    millpond.install("numba")
    context = cuda.current_context()
    cuda.device_array(300 * MIB, "u1")
    assert context.get_memory_info().free > 1000 * MIB
    with cuda.defer_cleanup():
        context.memory_manager.deallocations.clear()
    assert held() >= 300 * MIB
    context.memory_manager.deallocations.clear()
    assert held() == 0

    for close in (cuda.close, cuda.close, lambda: cuda.get_current_device().reset()):
        old = cuda.device_array(100 * MIB, "u1")
        close()
        assert held() == 0
        new = cuda.to_device(np.arange(10))
        del old
        assert new.copy_to_host().sum() == 45

    pinned = millpond.default_pool("cuda:0", pinned=True)
    for _ in range(20):
        cuda.pinned_array(32 * MIB, "u1")[-1] = 1
    assert 32 * MIB <= pinned.stats().peak_committed_bytes <= 256 * MIB
    pinned.set_limit("64MiB")
    with pytest.raises(cuda.cudadrv.driver.CudaAPIError, match="limit is 64"):
        cuda.pinned_array(128 * MIB, "u1")
    cuda.cudadrv.driver.driver.cuMemHostGetDevicePointer = lambda address, _: address
    mapped = cuda.mapped_array(MIB, "u1")  # the double lacks that call
    mapped[:] = 1
    assert pinned.stats().live_bytes == MIB
    del mapped
    gc.collect()
    assert pinned.stats().live_bytes == 0


def test_the_user_is_told_when_another_allocator_escapes_the_limit():
    import warnings

    import cupy
    import rmm
    from numba import cuda
    from rmm.allocators.cupy import rmm_cupy_allocator
    from rmm.allocators.numba import RMMNumbaManager

    def told(action):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("ignore")
            action()
        return " ".join(str(each.message) for each in said)

    def borrow():
        with cupy.cuda.using_allocator(None):
            pass

    millpond.install("cupy", "numba", "rmm")
    assert not told(lambda: cupy.cuda.set_allocator(None))
    assert not told(lambda: millpond.set_limit("64MiB"))
    assert "CuPy" in told(lambda: millpond.set_limit("64MiB", "cuda:0"))
    assert not told(lambda: millpond.install("cupy"))
    with pytest.raises(MemoryError):
        cupy.empty(128 * MIB, "u1")
    assert "CuPy" in told(borrow)
    assert "MemoryPool" in told(lambda: cupy.cuda.MemoryPool().malloc(MIB))
    assert "limit does not cover" in told(lambda: cupy.cuda.set_allocator(cupy.cuda.malloc_managed))
    assert "Numba" in told(
        lambda: cuda.set_memory_manager(cuda.cudadrv.driver.NumbaCUDAMemoryManager)
    )

    # As importing cuDF does. These lead to the pool.
    assert not told(lambda: cupy.cuda.set_allocator(rmm_cupy_allocator))
    assert not told(lambda: cuda.set_memory_manager(RMMNumbaManager))
    counted = rmm.mr.StatisticsResourceAdaptor(rmm.mr.get_per_device_resource(0))
    assert not told(lambda: rmm.mr.set_per_device_resource(0, counted))
    counted.allocate(MIB)
    assert counted.allocation_counts.current_bytes == millpond.stats("cuda:0").live_bytes == MIB

    assert "RMM" in told(lambda: rmm.mr.set_per_device_resource(0, rmm.mr.CudaMemoryResource()))
    assert not told(lambda: millpond.install("rmm"))
    rmm.rmm._initialize = lambda **_: None  # which needs RMM's own CUDA runtime
    assert "reinitialize" in told(rmm.reinitialize)


def test_an_allocator_that_the_program_chose_stays():
    import os

    os.environ["NUMBA_CUDA_MEMORY_MANAGER"] = "their_manager"
    import cupy
    import rmm
    from numba import cuda

    cupy.cuda.set_allocator(cupy.cuda.malloc_managed)
    rmm.mr.set_per_device_resource(0, resource := rmm.mr.ManagedMemoryResource())
    with pytest.warns(RuntimeWarning, match="left alone") as said:
        assert not {"cupy", "numba", "rmm"} & set(millpond.install())
    assert len(said) == 3
    assert cupy.cuda.get_allocator() is cupy.cuda.malloc_managed
    assert rmm.mr.get_per_device_resource(0) is resource
    with pytest.raises(RuntimeError, match="their_manager"):
        cuda.device_array(1)


def test_an_old_rmm_and_cupy_for_rocm_are_left_alone():
    import cupy
    import rmm

    rmm.__version__, cupy.cuda.runtime.is_hip = "25.10.00", True
    allocator = cupy.cuda.get_allocator()
    with pytest.warns(RuntimeWarning, match="left alone") as said:
        assert not {"cupy", "rmm"} & set(millpond.install())
    assert len(said) == 2
    assert cupy.cuda.get_allocator() == allocator
    assert type(rmm.mr.get_per_device_resource(0)) is rmm.mr.CudaMemoryResource
    for name, words in (("cupy", "ROCm"), ("rmm", r"25\.12 will do")):
        with pytest.raises(millpond.UnavailableError, match=words):
            millpond.install(name)


def test_numbas_simulator_runs_on_numpys_hook():
    import os

    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    millpond.install()
    from numba import cuda

    array = cuda.device_array(MIB, "u1")
    assert millpond.explain().libraries["numpy"] >= array.nbytes
    assert "simulator" in millpond.install("numba")["numba"]


def test_plain_regions_and_the_limit_of_pinned_memory_come_from_the_environment():
    import os

    import cupy

    def moves(pool):
        blocks = [pool.alloc(32 * MIB) for _ in range(4)]
        for block in blocks[::2]:
            pool.free(block)
        pool.alloc(64 * MIB)
        return pool.stats().moved_bytes > 0

    assert moves(millpond.Pool("cuda:0", "128MiB"))
    assert not moves(millpond.Pool("cuda:0", "128MiB", plain_regions=True))
    os.environ.update(MILLPOND_PLAIN_REGIONS="1", MILLPOND_LIMIT="128MiB")
    millpond.install("cupy")
    cupy.empty(1)
    assert not moves(millpond.default_pool("cuda:0"))
    with pytest.raises(MemoryError, match="limit is 128"):
        cupy.cuda.alloc_pinned_memory(256 * MIB)
    with pytest.warns(RuntimeWarning, match="another pinned allocator"):
        cupy.cuda.set_pinned_memory_allocator(None)


def test_the_user_is_told_when_pytorch_gets_a_pluggable_allocator():
    import torch

    millpond.install("torch")
    millpond.set_limit("64MiB", "cuda:0")
    theirs = torch.cuda.memory.CUDAPluggableAllocator("libc.so.6", "malloc", "free")
    with pytest.warns(RuntimeWarning, match="another CUDA allocator.*limit does not cover"):
        torch.cuda.memory.change_current_allocator(theirs)
