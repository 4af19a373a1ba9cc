"""The jobs of compare.py, one to a process: python jobs.py NAME.

For each line of its input, it does the job's work once and prints a line of JSON.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], float]  # returns a checksum
JOBS: dict[str, Callable[[], Work]] = {}


def job(prepare: Callable[[], Work]) -> Callable[[], Work]:
    JOBS[prepare.__name__] = prepare
    return prepare


@job
def numpy_images() -> Work:
    """Normalising and filtering batches of images, of 5 to 50 MB."""
    import numpy as np

    source = np.random.default_rng(0).random((64, 256, 256, 3), dtype=np.float32)

    def work() -> float:
        total = 0.0
        for count in [8, 40, 16, 64, 24, 56, 12, 48] * 4:
            batch = (source[:count] - 0.45) / 0.22
            edges = np.abs(batch[:, 1:] - batch[:, :-1]) * 0.5 + batch[:, 1:] ** 2
            total += float(np.concatenate([edges, np.maximum(batch, 0)], axis=1).mean())
        return total

    return work


@job
def numpy_distances() -> Work:
    """Kernel density by pairwise distances, with temporaries of up to 200 MB."""
    import numpy as np

    points = np.random.default_rng(0).random((5000, 2))

    def work() -> float:
        total = 0.0
        for count in [2000, 5000, 3000, 4500, 2500, 3500] * 2:
            x, y = points[:count].T
            squares = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2
            total += float(np.where(squares < 0.1, 1 - squares * 10, 0).mean())
        return total

    return work


def _hub_model(name: str, inputs: Callable[[Any], list[Any]]) -> Work:
    import torch
    from transformers import AutoModel

    torch.manual_seed(0)
    model, batches = AutoModel.from_pretrained(name).eval(), inputs(torch)

    def work() -> float:
        with torch.inference_mode():
            return sum(float(model(batch).last_hidden_state.abs().mean()) for batch in batches)

    return work


@job
def resnet50() -> Work:
    sizes = (1, 8, 3, 16, 2, 12)
    return _hub_model("microsoft/resnet-50", lambda t: [t.rand(n, 3, 224, 224) for n in sizes])


@job
def distilbert() -> Work:
    shapes = ((1, 32), (8, 128), (4, 384), (16, 64), (2, 512), (12, 200))
    name = "distilbert/distilbert-base-uncased"
    return _hub_model(name, lambda t: [t.randint(1000, 20000, shape) for shape in shapes])


@job
def training() -> Work:
    """A small convolutional network, fed by two forked workers."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.rand(1024, 3, 64, 64), torch.randint(10, (1024,)))
    loader = torch.utils.data.DataLoader(data, 64, num_workers=2, multiprocessing_context="fork")
    layers = [nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 32, 3), nn.ReLU()]
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def work() -> float:
        for images, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        return float(loss.detach())

    return work


@job
def onnx_minilm() -> Work:
    """The rivals keep ONNX Runtime's own arena."""
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )
    shapes = ((1, 32), (16, 128), (8, 384), (32, 64), (4, 512), (24, 200))
    batches = [np.random.default_rng(0).integers(1000, 20000, shape) for shape in shapes]

    def work() -> float:
        feeds = (
            {"input_ids": b, "attention_mask": b * 0 + 1, "token_type_ids": b * 0} for b in batches
        )
        return sum(float(np.abs(session.run(None, feed)[0]).mean()) for feed in feeds)

    return work


def _tiny(ones: Any, count: int) -> Work:
    def work() -> float:
        x = ones
        for _ in range(count):
            x = (x + ones) * ones - ones
        return float(x.sum())

    return work


@job
def tiny_arrays() -> Work:
    import numpy as np

    return _tiny(np.ones(16), 500_000)


@job
def tiny_tensors() -> Work:
    import torch

    return _tiny(torch.ones(16), 150_000)


def main() -> None:
    if os.environ.get("ON_MILLPOND"):
        import millpond

        millpond.install()
    work = JOBS[sys.argv[1]]()
    for _ in sys.stdin:
        before, start = resource.getrusage(resource.RUSAGE_SELF), time.perf_counter()
        checksum = work()
        seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        figures = {
            "seconds": seconds,
            "system": after.ru_stime - before.ru_stime,
            "faults": after.ru_minflt - before.ru_minflt,
            "peak": after.ru_maxrss * 1024,
            "checksum": checksum,
        }
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
