"""Time and memory of a command or a call."""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

RECON = Path(sys.executable).with_name("recon")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")}
_SAMPLING_SECONDS = 0.25


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    #: Of the command and every process that it started.
    cpu_seconds: float
    #: The highest resident memory of any one of those processes, and of the first alone.
    peak_mb: float
    first_process_peak_mb: float
    first_process_cpu_seconds: float


def run_command(*command: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run a command to its end. Its output is shown only if it fails."""
    words = [str(word) for word in command]
    peak_bytes: dict[int, int] = {}
    cpu_seconds: dict[int, float] = {}
    finished = threading.Event()
    with tempfile.TemporaryFile("w+") as log:
        cpu_before, start = _children_cpu_seconds(), time.perf_counter()
        process = subprocess.Popen(words, env={**os.environ, **(environment or {})}, stdout=log, stderr=log)
        sampler = threading.Thread(target=_sample, args=(process.pid, finished, peak_bytes, cpu_seconds), daemon=True)
        sampler.start()
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # its own CPU time can be read until it is reaped
        wall = time.perf_counter() - start
        own_cpu = sum(psutil.Process(process.pid).cpu_times()[:2])
        status = process.wait()
        finished.set()
        sampler.join()
        if status:
            log.seek(0)
            raise RuntimeError(f"{' '.join(words)} ended with status {status}:\n{log.read()[-3000:]}")
    # The kernel's count is exact, but misses processes that the command did not wait for.
    cpu = max(_children_cpu_seconds() - cpu_before, sum(cpu_seconds.values()))
    return Usage(wall, cpu, max(peak_bytes.values(), default=0) / 1e6, peak_bytes.get(process.pid, 0) / 1e6, own_cpu)


def run_recon(*arguments: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run the `recon` command of this Python's environment."""
    return run_command(RECON, *arguments, environment=environment)


def best_seconds(call: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of several calls, which leaves out compilation and other first costs."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _sample(pid: int, finished: threading.Event, peak_bytes: dict[int, int], cpu_seconds: dict[int, float]) -> None:
    while not finished.wait(_SAMPLING_SECONDS):
        with suppress(psutil.Error, OSError):
            first = psutil.Process(pid)
            for process in (first, *first.children(recursive=True)):
                peak_bytes[process.pid] = max(peak_bytes.get(process.pid, 0), _peak_bytes(process.pid))
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])


def _peak_bytes(pid: int) -> int:
    """Linux's record of the highest resident memory so far, so that no peak falls between two samples."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)
