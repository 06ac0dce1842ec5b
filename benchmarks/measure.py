"""What the benchmarks share: a clock, peak memory, and printing."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
REDGAUGE = [sys.executable, "-m", "redgauge"]


def timed(work: Callable[[], T]) -> tuple[T, float]:
    """(result, seconds). On one CPU thread it reads the process's own clock, which other
    programs on a busy machine don't move."""
    import torch

    on_gpu = torch.cuda.is_available()
    clock = time.process_time if torch.get_num_threads() == 1 and not on_gpu else time.perf_counter
    started = clock()
    result = work()
    if on_gpu:
        torch.cuda.synchronize()
    return result, clock() - started


def peak_megabytes() -> float:
    """The most that this process has held, on the GPU if there is one."""
    import torch

    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def run_redgauge(arguments: Sequence[object]) -> dict[str, float]:
    """Run a command in a process of its own, and return what it took."""
    started = time.perf_counter()
    process = subprocess.Popen([*REDGAUGE, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"redgauge {arguments[0]} ended with status {os.waitstatus_to_exitcode(status)}")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_megabytes": usage.ru_maxrss / 1024,
    }


def show(results: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(results))
        return
    for name, value in results.items():
        print(f"{name:32} {value:.4g}" if isinstance(value, float) else f"{name:32} {value}")
