"""Feeds a pool from many scans at once, with a bounded number of scans open and of tasks in flight."""

import resource
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass

from pipelines.cluster.pool import Outcome, Pool, Task


@dataclass(frozen=True)
class Stage:
    """Tasks that may run in parallel. They are drawn only when there is room for them."""

    name: str
    tasks: Iterable[Task]
    #: Is given each outcome, and returns whether the remaining tasks are still wanted.
    receive: Callable[[Outcome], bool]


class Flow:
    """One scan's way through its stages. A stage begins when all tasks of the one before have come back."""

    def __init__(self, stages: Generator[Stage, None, None]) -> None:
        self._stages = stages
        self._tasks: Iterator[Task] = iter(())
        self._in_flight = 0
        self.stage: Stage | None = None
        self._next_stage()

    def take(self) -> Task | None:
        """A task that can start now, if there is one."""
        while self.stage is not None:
            if task := next(self._tasks, None):
                self._in_flight += 1
                return task
            if self._in_flight:
                break
            self._next_stage()
        return None

    def give_back(self, outcome: Outcome) -> None:
        assert self.stage is not None
        self._in_flight -= 1
        if not self.stage.receive(outcome):
            self._tasks = iter(())

    def close(self) -> None:
        self._stages.close()

    def _next_stage(self) -> None:
        self.stage = next(self._stages, None)
        self._tasks = iter(self.stage.tasks) if self.stage else iter(())


def drive(flows: Iterator[Flow], pool: Pool) -> None:
    """Run every flow to its end. Older scans go first, and a new one opens only when they leave a worker idle."""
    most_open = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2  # each holds a lock file
    # Those that may have a task to give: a flow that had none is asked again only after one of its own returns.
    hopeful: dict[Flow, int] = {}
    ages: dict[Flow, int] = {}
    numbered = enumerate(flows)
    in_flight = 0
    try:
        while True:
            while in_flight < pool.capacity:
                if not hopeful:
                    if len(ages) >= most_open > 0 or (opened := next(numbered, None)) is None:
                        break
                    hopeful[opened[1]] = ages[opened[1]] = opened[0]
                flow = min(hopeful, key=hopeful.__getitem__)
                task = flow.take()
                if task and flow.stage:
                    pool.submit(task, flow.stage.name, flow)
                    in_flight += 1
                else:
                    del hopeful[flow]
                    if flow.stage is None:
                        del ages[flow]
            if not in_flight:
                return
            flow, outcome = pool.next_finished()
            in_flight -= 1
            flow.give_back(outcome)
            hopeful[flow] = ages[flow]
    finally:
        for flow in ages:
            flow.close()
