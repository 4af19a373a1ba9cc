"""Many processes, on loopback."""

import os
import re
import shutil
import socket
import sys

import pytest
from conftest import BUILD, ON_REAL_GPU, run

TRAINING = """
import os, sys, torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
device, wrapper = sys.argv[1:]
if device == "cuda":
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl" if device == "cuda" else "gloo")
torch.manual_seed(0)
layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 2)
model = torch.nn.Sequential(*layers).to(device)
if wrapper == "fsdp":
    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
else:
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer, losses = torch.optim.Adam(model.parameters()), []
torch.manual_seed(dist.get_rank())
for size in range(64, 1024, 96):
    loss = (model(torch.rand(size, 256).to(device)) - 1).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
open(f"losses{dist.get_rank()}", "w").write(repr(losses))
dist.destroy_process_group()
"""


def losses(folder, device, wrapper, *python_arguments):
    (folder / "train.py").write_text(TRAINING)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    processes = "gpu" if device == "cuda" else 2
    torchrun = f"--nproc-per-node={processes} --master-addr=127.0.0.1 --master-port={port}"
    command = f"-m torch.distributed.run {torchrun} train.py {device} {wrapper}".split()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    run(sys.executable, *python_arguments, *command, cwd=folder, env=environment)
    return [file.read_text() for file in sorted(folder.glob("losses*"))]


def test_data_parallel_training_gives_the_same_losses_and_one_report(tmp_path):
    if ON_REAL_GPU and not (BUILD / "millpond").exists():
        pytest.skip("the command was not built, since it needs zlib's headers")
    recorded = losses(tmp_path, "cpu", "ddp", "-m", "millpond", "--record", "run.csv")
    assert len(recorded) == 2
    assert recorded == losses(tmp_path, "cpu", "ddp")
    files = ["run.rank0.csv", "run.rank1.csv"]
    run(BUILD / "millpond", "report", *files, "-o", "ranks.html", cwd=tmp_path)
    shown = re.findall(
        r'"trace": "(.*?)".*?"peak_live_bytes": (\d+).*?"steps": (\d+)',
        (tmp_path / "ranks.html").read_text(),
    )
    assert [(name, int(peak) > 4 << 20, steps) for name, peak, steps in shown] == [
        (name, True, "10") for name in files
    ]


@pytest.mark.on_gpu
@pytest.mark.skipif(
    not ON_REAL_GPU or "millpond-double" in os.environ.get("LD_PRELOAD", ""),
    reason="NCCL needs a real GPU",
)
@pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])
def test_training_over_nccl_gives_the_same_losses(tmp_path, wrapper):
    ours = losses(tmp_path, "cuda", wrapper, "-m", "millpond")
    assert ours
    assert ours == losses(tmp_path, "cuda", wrapper)


def test_mpi_ranks_exchange_data_through_visitors():
    if not shutil.which("mpirun") or not (BUILD / "examples/exchange").exists():
        pytest.skip("the example was not built with Open MPI")
    settings = (
        "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo --mca btl self,vader"
    )
    result = run(
        "mpirun",
        "-n",
        2,
        *settings.split(),
        "--mca",
        "osc_rdma_max_attach",
        256,
        BUILD / "examples/exchange",
    )
    assert result.stdout.count("24 blocks verified") == 2
