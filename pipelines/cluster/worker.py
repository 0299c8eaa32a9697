"""What runs on a Dask worker around every task: checking the worker, and setting its threads."""

import sys
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import distributed

from pipelines.cluster.pool import Outcome, Task, execute
from pipelines.cluster.process import dedicate_to_one_thread, device_memory, set_task_threads, tune_memory
from pipelines.errors import InputError
from pipelines.version import SOFTWARE


def _versions() -> str:
    return f"{SOFTWARE}, distributed {distributed.__version__}, Python {sys.version_info[0]}.{sys.version_info[1]}"


def _weights(denoiser: str | None) -> str | None:
    from pipelines.denoiser_files import denoiser_digest

    return denoiser and denoiser_digest(denoiser)


@dataclass(frozen=True)
class Requirements:
    """What a worker must share with the client."""

    versions: str
    device: str
    denoiser: str | None
    weights: str | None
    paths: tuple[Path, ...] = ()

    @classmethod
    def of_this_process(cls, device: str, denoiser: str | None) -> "Requirements":
        return cls(_versions(), device, denoiser, _weights(denoiser))


def check_worker(requirements: Requirements) -> int | None:
    """Raise InputError if this worker is unfit. Returns its GPU memory, if it computes on one."""
    if _versions() != requirements.versions:
        raise InputError(f"it runs {_versions()}, but the client runs {requirements.versions}")
    for path in requirements.paths:
        if not path.exists():
            raise InputError(f"it cannot see {path}; workers need the inputs and the output under the same paths")
    try:
        same_weights = _weights(requirements.denoiser) == requirements.weights
    except Exception as error:
        raise InputError(f"it cannot load the denoiser: {error}") from None
    if not same_weights:
        raise InputError(f"its weights for the denoiser {requirements.denoiser} are not the client's")
    return device_memory(requirements.device)


#: A worker that joins late is checked by its first task.
_check_once = lru_cache(maxsize=4)(check_worker)


def run_task(task: Task, requirements: Requirements) -> Outcome:
    worker = distributed.get_worker()
    if not worker.address.startswith("inproc://"):  # else it is a thread of the caller's own process
        dedicate_to_one_thread()
        tune_memory()
    _check_once(requirements)
    set_task_threads(1)
    return execute(task, str(worker.name))
