"""The one loop that every algorithm runs in. It owns stopping, the residual history and divergence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import isfinite

import torch
from torch import Tensor

from operators.base import norm
from recon.result import Status

# An averaged map's residual never rises. A network's wobbles, so a slice is given up only when its residual is
# this many times the largest of the opening ones or the smallest since, and is large enough to be seen.
_OPENING_ITERATIONS = 3
_GROWTH_OVER_OPENING = 1.5
_GROWTH_OVER_SMALLEST = 10.0
_VISIBLE_RESIDUAL = 1e-2


@dataclass(frozen=True)
class Update:
    """One application of a map T to a state x."""

    #: Where to go on from: T(x), unless a wrapper knows better.
    state: Tensor
    image: Tensor
    #: (batch,): |T(x) - x|.
    change: Tensor
    #: (batch,): |x|.
    size: Tensor

    @classmethod
    def between(cls, state: Tensor, mapped: Tensor, image: Tensor) -> "Update":
        return cls(mapped, image, norm(mapped - state), norm(state))


#: Called with the state and the indices of the slices still running; it may return anything for the others.
FixedPointMap = Callable[[Tensor, Sequence[int]], Update]


@dataclass
class Trace:
    """The course of one slice."""

    status: Status = "max_iterations"
    image: Tensor | None = None
    residuals: list[float] = field(default_factory=list)
    #: Why it diverged.
    failure: str = ""
    _opening: float = 0.0
    _smallest: float = float("inf")

    def record(self, change: float, size: float, tolerance: float, settled: bool) -> None:
        if not isfinite(change + size):
            self.status, self.failure = "diverged", f"iteration {len(self.residuals) + 1} gave NaN or infinity"
            return
        residual = change / (size or change or 1.0)
        self.residuals.append(residual)
        if len(self.residuals) <= _OPENING_ITERATIONS:
            self._opening = max(self._opening, change)
        elif residual > _VISIBLE_RESIDUAL and change > self._ceiling():
            self.status, self.failure = "diverged", f"the residual grew, to {residual:.2g}"
        elif settled:
            self._smallest = min(self._smallest, change)
        if settled and residual < tolerance and self.status != "diverged":
            self.status = "converged"

    def _ceiling(self) -> float:
        return min(_GROWTH_OVER_OPENING * self._opening, _GROWTH_OVER_SMALLEST * self._smallest)


def find_fixed_point(
    apply: FixedPointMap,
    start: Tensor,
    max_iterations: int,
    tolerance: float,
    *,
    settles_at: Sequence[int] = (),
    solved: Sequence[int] = (),
) -> list[Trace]:
    """Iterate until each slice's |T(x) - x| / |x| is below `tolerance`, or it diverges and is left without an image.

    `settles_at` gives, for each slice, the number of iterations during which its map still changes and so it
    cannot converge. The slices `solved` are known to start at their answer.
    """
    traces = [Trace() for _ in start]
    for index in solved:
        traces[index] = Trace("converged", start[index].clone(), [0.0])
    running = [index for index in range(len(start)) if index not in solved]
    state = start
    for iteration in range(max_iterations):
        if not running:
            break
        update = apply(state, running)
        changes, sizes = torch.stack([update.change, update.size]).tolist()
        for index in running:
            trace = traces[index]
            settled = not settles_at or iteration >= settles_at[index]
            trace.record(changes[index], sizes[index], tolerance, settled)
            if trace.status == "converged" or (trace.status != "diverged" and iteration + 1 == max_iterations):
                trace.image = update.image[index].clone()
        running = [index for index in running if traces[index].status == "max_iterations"]
        state = update.state if len(running) == len(start) else _advance_only(running, state, update.state)
    return traces


def _advance_only(running: list[int], state: Tensor, advanced: Tensor) -> Tensor:
    return torch.stack([advanced[index] if index in running else state[index] for index in range(len(state))])
