"""Resident memory after one 2 GiB array, small ones that stay, and a pause with no call."""

import os
import time
from pathlib import Path

import numpy as np

import millpond


def resident() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


millpond.install("numpy")
before, burst = resident(), np.ones(2 << 30, np.uint8)
during = resident()
del burst
kept = [np.ones(1000) for _ in range(1000)]
time.sleep(5)
print(f"Resident MiB: {before} before, {during} in the burst, {resident()} after a pause of 5 s")
