"""Many processes, on loopback."""

import os
import re
import shutil
import socket
import sys

import pytest
from conftest import BUILD, run

TRAINING = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(0)
layers = torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, losses = torch.optim.Adam(model.parameters()), []
torch.manual_seed(dist.get_rank())
for size in range(64, 1024, 96):
    loss = (model(torch.rand(size, 256)) - 1).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    losses.append(loss.item())
open(f"losses{dist.get_rank()}", "w").write(repr(losses))
dist.destroy_process_group()
"""


def test_data_parallel_training_gives_the_same_losses_and_one_report(tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)

    def losses(*wrapper):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        run(
            sys.executable,
            *wrapper,
            *torchrun,
            f"--master-port={port}",
            "train.py",
            cwd=tmp_path,
            env=environment,
        )
        return [(tmp_path / f"losses{rank}").read_text() for rank in (0, 1)]

    assert losses() == losses("-m", "millpond", "--record", "run.csv")
    run(
        BUILD / "millpond",
        "report",
        "run.rank0.csv",
        "run.rank1.csv",
        "-o",
        "ranks.html",
        cwd=tmp_path,
    )
    shown = re.findall(
        r'"trace": "(.*?)".*?"peak_live_bytes": (\d+).*?"steps": (\d+)',
        (tmp_path / "ranks.html").read_text(),
    )
    assert [(name, int(peak) > 4 << 20, steps) for name, peak, steps in shown] == [
        ("run.rank0.csv", True, "10"),
        ("run.rank1.csv", True, "10"),
    ]


def test_mpi_ranks_exchange_data_through_visitors():
    if not shutil.which("mpirun") or not (BUILD / "examples/exchange").exists():
        pytest.skip("Open MPI is not installed")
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
