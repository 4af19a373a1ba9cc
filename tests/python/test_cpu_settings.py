"""The settings, profilers and errors of NumPy, PyTorch and ONNX Runtime under the hook."""

from importlib.util import find_spec
from pathlib import Path

import pytest

import millpond

MIB = 1 << 20
HUGE_MODES = Path("/sys/kernel/mm/transparent_hugepage/enabled")
ADVICE_DECIDES = HUGE_MODES.exists() and "[madvise]" in HUGE_MODES.read_text()


@pytest.mark.apart
def test_batch_size_finders_know_the_error_and_all_errors_can_be_copied():
    import copy
    import pickle

    import numpy as np
    import torch
    from accelerate.utils import find_executable_batch_size
    from models import relu_session

    millpond.install("numpy", "torch.cpu", "onnxruntime")
    feed = {"x": np.broadcast_to(np.float32(1), 10 * MIB).copy()}
    millpond.set_limit("64MiB")

    @find_executable_batch_size(starting_batch_size=128)
    def fit(batch):
        return torch.empty(batch * MIB, dtype=torch.uint8).nbytes

    assert 16 * MIB < fit() <= 24 * MIB
    for words, fail in {
        "DefaultCPUAllocator: can't allocate memory": lambda: torch.empty(1 << 60),
        "Unable to allocate": lambda: np.empty(64 * MIB),
        "Failed to allocate memory for requested buffer": lambda: relu_session().run(None, feed),
        "Out of memory": lambda: millpond.default_pool().alloc(128 * MIB),
        "is not a percentage": lambda: millpond.set_limit("101%"),
    }.items():
        with pytest.raises(Exception, match=words) as caught:
            fail()
        error = caught.value
        for twin in (pickle.loads(pickle.dumps(error)), copy.copy(error), copy.deepcopy(error)):
            assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))
        assert isinstance(error, millpond.Error) or b"millpond." not in pickle.dumps(error)


@pytest.mark.apart
def test_tracemalloc_sees_numpys_arrays():
    import tracemalloc

    import numpy as np

    millpond.install("numpy")
    tracemalloc.start()
    np.empty(8 * MIB, np.uint8)
    now, peak = tracemalloc.get_traced_memory()
    assert now < MIB < 8 * MIB <= peak


@pytest.mark.apart
@pytest.mark.skipif(not find_spec("memray"), reason="it needs memray")
def test_memray_sees_the_peak_of_live_arrays_and_which_of_them_stay():
    import memray
    import numpy as np

    millpond.install("numpy")
    np.ones(60 * MIB, np.uint8)  # its pages are idle when tracking begins
    with memray.Tracker("profile"):
        for count in (5, 20, 10):
            arrays = [np.ones(60 * MIB // count, np.uint8) for _ in range(count)]
            kept = arrays[0]
            del arrays
        millpond.trim()
    profile = memray.FileReader("profile")
    assert 72 * MIB <= profile.metadata.peak_memory < 80 * MIB
    left = sum(record.size for record in profile.get_leaked_allocation_records())
    assert kept.nbytes <= left < kept.nbytes + 4 * MIB


@pytest.mark.apart
@pytest.mark.skipif(not ADVICE_DECIDES, reason="advice does not decide the size of pages here")
@pytest.mark.parametrize("setting", ["0", "1"])
def test_arrays_are_advised_to_have_huge_pages_as_numpys_own_are(setting):
    import os
    import re

    os.environ["NUMPY_MADVISE_HUGEPAGE"] = setting
    import numpy as np

    def is_advised(address):
        with open("/proc/self/smaps") as smaps:
            found = re.findall(r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", smaps.read())
        return any(int(a, 16) <= address < int(b, 16) and "hg" in flags for a, b, flags in found)

    def advised():
        arrays = [make(16 * MIB, np.uint8) for make in (np.empty, np.zeros)]
        return [is_advised(array.ctypes.data + 8 * MIB) for array in arrays]

    theirs = advised()
    millpond.install("numpy")
    assert advised() == theirs == [setting == "1"] * 2


@pytest.mark.apart
def test_shrinking_onnx_runtimes_arena_trims_the_pool():
    import numpy as np
    import onnxruntime as ort
    from models import relu_session

    key, feed = "memory.enable_memory_arena_shrinkage", {"x": np.ones(8 * MIB, np.float32)}
    (older := ort.RunOptions()).add_run_config_entry(key, "cpu:0")
    on_arena = relu_session()
    millpond.install("onnxruntime")
    (newer := ort.RunOptions()).add_run_config_entry(key, "cpu:0")
    session = relu_session()
    session.run(None, feed)
    assert millpond.stats().committed_bytes >= 32 * MIB
    for options in (newer, older):
        assert session.run(None, feed, run_options=options)[0][0] == 2
        (binding := session.io_binding()).bind_cpu_input("x", feed["x"])
        binding.bind_output("y")
        session.run_with_iobinding(binding, options)
        assert millpond.explain().idle_bytes == 0
        assert on_arena.run(None, feed, options)[0][0] == 2
        assert options.get_run_config_entry(key) == "cpu:0"
    (wrong := ort.RunOptions()).add_run_config_entry(key, "cpu:0;gpu:0")
    with pytest.raises(Exception, match="gpu:0"):
        session.run(None, feed, wrong)


@pytest.mark.apart
def test_onnx_runtimes_shared_arena_serves_only_the_sessions_that_ask_for_it():
    import dataclasses

    import numpy as np
    import onnxruntime as ort
    from models import relu_session

    @dataclasses.dataclass
    class Session(ort.InferenceSession):  # which has no hash
        def __post_init__(self):
            super().__init__(relu_session()._model_bytes, options)

    options = ort.SessionOptions()
    assert "onnxruntime" in millpond.install()
    millpond.set_limit("1GiB")
    older = Session()
    with pytest.raises(RuntimeError, match="does not have"):
        options.get_session_config_entry("session.use_env_allocators")
    with pytest.warns(RuntimeWarning, match="use_env_allocators off.*limit does not cover"):
        relu_session(shared="0")
    cpu = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    with pytest.warns(RuntimeWarning, match="another shared allocator.*limit does not cover"):
        ort.create_and_register_allocator(cpu, ort.OrtArenaCfg({"max_mem": 4 * MIB}))
    feed = {"x": np.ones(8 * MIB, np.float32)}
    older.set_providers(["CPUExecutionProvider"])
    for session in (relu_session(), Session(), older):
        assert session.run(None, feed)[0][0] == 2
    with pytest.raises(Exception, match="smaller than requested"):
        relu_session(shared="1").run(None, feed)


@pytest.mark.apart
def test_a_shared_arena_that_is_older_than_the_hook_stays():
    import numpy as np
    import onnxruntime as ort
    from models import relu_session

    cpu = ort.OrtMemoryInfo(
        "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
    )
    ort.create_and_register_allocator(cpu, ort.OrtArenaCfg({"max_mem": 4 * MIB}))
    with pytest.warns(RuntimeWarning, match="onnxruntime is left alone"):
        millpond.install()
    with pytest.raises(Exception, match="smaller than requested"):
        relu_session(shared="1").run(None, {"x": np.ones(8 * MIB, np.float32)})
