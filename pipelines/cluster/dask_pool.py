"""A pool of Dask workers that never waits for ever."""

import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from queue import Empty, SimpleQueue
from secrets import token_hex
from typing import Any

from distributed import Client, Future, KilledWorker

from pipelines.cluster.pool import ClusterLost, Outcome, Pool, Task, TaskLost
from pipelines.cluster.worker import Requirements, check_worker, run_task
from pipelines.errors import InputError

_ANSWER_SECONDS = 120
_CENSUS_SECONDS = 2
#: Tasks count their own deaths and give up in time. This bounds those that die before they can count.
_MOST_SUBMISSIONS = 12
_RESUME = "finished slices are kept, and the same command resumes"


@dataclass(frozen=True)
class _Submission:
    task: Task
    name: str
    ticket: Any
    number: int = 1


class DaskPool(Pool):
    is_remote = True

    def __init__(
        self,
        client: Client,
        requirements: Requirements,
        worker_timeout: float,
        on_waiting: Callable[[str], None],
        is_local: bool,
    ) -> None:
        self._client, self._requirements, self._is_local = client, requirements, is_local
        self._worker_timeout, self._on_waiting = worker_timeout, on_waiting
        self._pending: dict[Future, _Submission] = {}
        self._finished: SimpleQueue[Future] = SimpleQueue()
        # Dask answers a key that it has seen with the old result, so every key is new.
        self._keys = (f"{token}{number:x}" for token in [token_hex(8)] for number in count())
        self._workers: dict[str, dict[str, Any]] = {}
        self._counted = self._last_staffed = time.monotonic()
        self._said_waiting = False
        self.slots = self.capacity = 1

    def check_workers(self, expected: int) -> None:
        """Wait for so many workers and check them. Raises InputError if there are none, or one is unfit."""
        try:
            self._count_workers()
            demand = None if self._workers or self._is_local else self._client.submit(int, pure=False)
            while len(self._workers) < expected and time.monotonic() < self._last_staffed + self._worker_timeout:
                time.sleep(0.01 if self._is_local else 0.2)
                self._count_workers(expected)
            del demand  # it was there to wake an adaptive cluster
        except ClusterLost as error:
            raise InputError(str(error).removesuffix(f"; {_RESUME}")) from None
        memories = self._check(self._requirements)
        if memories and None not in memories.values():
            self.device_memory = min(memory // self._workers[name]["nthreads"] for name, memory in memories.items())
        limits = [w["memory_limit"] // w["nthreads"] for w in self._workers.values() if w["memory_limit"]]
        self.host_memory = min(limits, default=None)

    def check_visible(self, paths: list[Path]) -> None:
        if not self._is_local:
            self._check(replace(self._requirements, paths=tuple(paths)))

    def submit(self, task: Task, name: str, ticket: Any) -> None:
        self._submit(_Submission(task, name, ticket))

    def next_finished(self) -> tuple[Any, Outcome]:
        while True:
            if time.monotonic() > self._counted + _CENSUS_SECONDS:
                self._count_workers()
            try:
                future = self._finished.get(timeout=_CENSUS_SECONDS)
            except Empty:
                continue
            submission = self._pending.pop(future)
            try:
                return submission.ticket, future.result(timeout=_CENSUS_SECONDS + self._worker_timeout)
            except InputError as error:
                raise ClusterLost(f"{error}; {_RESUME}") from None
            except (KilledWorker, CancelledError, TimeoutError):
                self._count_workers()  # raises if it is the scheduler that is gone
                if submission.number == _MOST_SUBMISSIONS:
                    return submission.ticket, Outcome(TaskLost(f"no worker survived its {submission.name} task"))
                self._submit(replace(submission, number=submission.number + 1))
            except Exception as error:
                self._count_workers()
                return submission.ticket, Outcome(TaskLost(f"a worker could not run its task: {error!r}"))
            finally:
                future.release()

    def close(self) -> None:
        """Withdraw unfinished tasks from a cluster that outlives the run."""
        for future in self._pending:
            with suppress(Exception):
                future.release()

    def _submit(self, submission: _Submission) -> None:
        call = partial(run_task, submission.task, self._requirements)  # as one object, which Dask does not search
        try:
            future = self._client.submit(call, key=f"{submission.name}-{next(self._keys)}")
        except Exception:
            self._count_workers()
            raise
        self._pending[future] = submission
        future.add_done_callback(self._finished.put)

    def _count_workers(self, needed: int = 1) -> None:
        """Follow the cluster's size. Raises ClusterLost if the scheduler is gone, or workers stay away too long."""
        client = self._client
        try:
            identity = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWER_SECONDS)
        except Exception:
            raise ClusterLost(f"lost the connection to the scheduler; {_RESUME}") from None
        self._workers = {name: worker for name, worker in identity["workers"].items() if worker["status"] == "running"}
        self._counted = time.monotonic()
        self.slots = max(1, sum(worker["nthreads"] for worker in self._workers.values()))
        # A task in reserve hides the network and shows an adaptive cluster the demand. Locally it would only
        # wait behind a busy worker at the end of a run.
        self.capacity = self.slots if self._is_local else 2 * self.slots + 1
        waited = self._counted - self._last_staffed
        if len(self._workers) >= needed:
            self._last_staffed, self._said_waiting = self._counted, False
        elif not self._workers and waited > self._worker_timeout:
            raise ClusterLost(f"the cluster has had no worker for {waited:.0f} s (see --worker-timeout); {_RESUME}")
        elif not self._workers and waited > 5 and not self._said_waiting:
            self._on_waiting(f"waiting up to {self._worker_timeout:g} s for a worker")
            self._said_waiting = True

    def _check(self, requirements: Requirements) -> dict[str, Any]:
        """Each worker's GPU memory. One that dies meanwhile is left out."""
        if not self._workers:
            raise InputError(f"the cluster has had no worker for {self._worker_timeout:g} s (see --worker-timeout)")
        try:
            answers = self._client.run(
                check_worker,
                requirements,
                workers=list(self._workers),
                on_error="return",
                callback_timeout=_ANSWER_SECONDS,
            )
        except TimeoutError:
            raise InputError(f"some workers did not answer within {_ANSWER_SECONDS} s") from None
        for name, answer in answers.items():
            if isinstance(answer, InputError):
                raise InputError(str(answer) if self._is_local else f"worker {name}: {answer}")
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise InputError(f"worker {name}: it needs {requirements.versions}, like the client ({answer!r})")
        return {name: answer for name, answer in answers.items() if not isinstance(answer, Exception)}
