"""Trains a transformer on changing lengths under each CUDA allocator, in fresh processes."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

ALLOCATORS = {
    "default": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
    "millpond": "",
}
LENGTHS = (200, 512, 137, 384, 450, 96, 301, 490)
BATCH = 16


def make_epoch(layers: int) -> Callable[[int], None]:
    import torch

    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False).cuda()
    optimizer = torch.optim.AdamW(model.parameters())

    def epoch(batch: int) -> None:
        for length in LENGTHS:
            optimizer.zero_grad()
            model(torch.ones(batch, length, 1024, device="cuda")).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()

    return epoch


def largest_batch(epoch: Callable[[int], None]) -> int:
    """Within 8 GiB, so that the search is short. Each try starts with an empty cache."""
    import torch

    torch.cuda.set_per_process_memory_fraction(min(1.0, (8 << 30) / torch.cuda.mem_get_info()[1]))
    fits, fails = 0, 256
    while fails - fits > 1:
        batch = (fits + fails) // 2
        torch.cuda.empty_cache()
        try:
            epoch(batch)
            fits = batch
        except torch.OutOfMemoryError:
            fails = batch
    return fits


def measure(allocator: str, layers: int) -> dict[str, float]:
    import torch

    if allocator == "millpond":
        import millpond

        millpond.install("torch")
    epoch, seconds = make_epoch(layers), []
    for _ in range(6):
        start = time.perf_counter()
        epoch(BATCH)
        seconds.append((time.perf_counter() - start) / len(LENGTHS))
    figures = {"step": statistics.median(seconds[1:]), "peak": torch.cuda.max_memory_reserved()}
    return figures | {"batch": largest_batch(epoch)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--only", default=",".join(ALLOCATORS), help="allocators, with commas")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(measure(options.child, options.layers)))
        return
    print("| Allocator | Step, ms | Over the first's | Peak reserved, MiB | Largest batch |")
    print("|---|--:|--:|--:|--:|")
    first = None
    for allocator in options.only.split(","):
        command = [sys.executable, __file__, f"--child={allocator}", f"--layers={options.layers}"]
        environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": ALLOCATORS[allocator]}
        output = subprocess.check_output(command, env=environment, text=True)
        step, peak, batch = json.loads(output.splitlines()[-1]).values()
        first = first or step
        print(f"| {allocator} | {step * 1e3:.1f} | {step / first:.3f} | {peak >> 20} | {batch} |")


if __name__ == "__main__":
    main()
