"""How the Python scripts time work."""

import time
from collections.abc import Callable

import torch

Work = Callable[[], object]
FLUSH_BYTES = 256 << 20
CYCLES_PER_SECOND = 2e9


def time_runs(work: Work, turns: int, warm_up: int, leaves_cache_clean: bool = False) -> list[float]:
    """On a GPU, by events. L2 is flushed before each run, by writing as tegula-bench does, or else by reading."""
    flush = torch.zeros(FLUSH_BYTES // 4, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(warm_up + turns)]
    host_seconds = 0.0
    for turn, (start, end) in enumerate(events):
        # The GPU starts late, so that it never waits for Python between two events.
        if turn < 2:
            torch.cuda._sleep(int(CYCLES_PER_SECOND * min(1e-3 + 2 * host_seconds * len(events), 0.1)))
        began = time.perf_counter()
        flush.sum() if leaves_cache_clean else flush.view(torch.int32).fill_(-1)
        start.record()
        work()
        end.record()
        host_seconds = time.perf_counter() - began
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events[warm_up:]]


def time_runs_on_cpu(work: Work, turns: int, warm_up: int) -> list[float]:
    # OpenMP's threads spin after their work, and would take the cores from whatever runs next.
    time.sleep(0.25)
    seconds = []
    for _ in range(warm_up + turns):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return seconds[warm_up:]
