"""Training through the iteration: the network learns on the errors that Douglas-Rachford really hands it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from operators.base import per_slice
from operators.prox import ShiftedNormalSolver
from recon.problem import Problem
from recon.strength import choose_strength, warm_up
from recon.training.objectives import log_error

_POOL = 12
_LOSS_WEIGHTS = (0.35, 0.65)  # of the iterations that one step is differentiated through
_USUAL_ITERATIONS = 14
_LONG_RUN_SHARE = 0.3
_SKIPPED_IN_LONG_RUN = 5


@dataclass(frozen=True)
class Example:
    """A simulated problem, its true images, and how much each pixel's error counts."""

    problem: Problem
    truth: Tensor
    weights: Tensor


class ThroughIteration:
    """An objective that keeps some reconstructions under way and advances one of them at each call.

    Most are replaced after the usual number of iterations. Some run on far longer, which teaches the
    network to hold its fixed point.
    """

    def __init__(self, simulate: Callable[[np.random.Generator, torch.device], Example]) -> None:
        self.simulate = simulate
        self._runs: dict[int, _Run] = {}

    def __call__(self, model: nn.Module, rng: np.random.Generator) -> Tensor:
        device, slot = next(model.parameters()).device, int(rng.integers(_POOL))
        run = self._runs.get(slot)
        if run is None or run.completed >= run.lifetime:
            extra = rng.exponential(30) if rng.random() < _LONG_RUN_SHARE else 0
            with torch.autocast(device.type, enabled=False):
                run = self._runs[slot] = _Run(self.simulate(rng, device), _USUAL_ITERATIONS + int(extra))
        if run.completed >= _USUAL_ITERATIONS:
            with torch.no_grad():
                for _ in range(_SKIPPED_IN_LONG_RUN):
                    run.advance(model)
        loss = torch.stack([weight * run.advance(model) for weight in _LOSS_WEIGHTS]).sum()
        run.state = run.state.detach()
        if not loss.isfinite():
            del self._runs[slot]
        return loss


class _Run:
    def __init__(self, example: Example, lifetime: int) -> None:
        problem = example.problem
        self.example, self.lifetime, self.completed, self.state = example, lifetime, 0, problem.start
        self.final = choose_strength(problem)
        self.schedule = warm_up(problem, self.final)
        self.solver = ShiftedNormalSolver(problem.operator, self.final.step, problem.start)
        self.pull = per_slice(self.final.step, problem.start) * problem.operator.adjoint(problem.data)

    def advance(self, model: nn.Module) -> Tensor:
        """One Douglas-Rachford iteration. Returns the loss of its image."""
        strength = self.schedule[self.completed] if self.completed < len(self.schedule) else self.final
        fitted = _DataProx.apply(self.state + self.pull, self.solver)
        denoised = model((2 * fitted - self.state)[:, None], strength.sigma)
        self.state = self.state + denoised[:, 0] - fitted
        self.completed += 1
        weights = self.example.weights[:, None]
        return log_error(denoised * weights, self.example.truth[:, None] * weights, 0.005 * self.final.sigma**2)


class _DataProx(torch.autograd.Function):
    """The matrix is symmetric, so the gradient passes through the same solve."""

    @staticmethod
    def forward(context: Any, right_side: Tensor, solver: ShiftedNormalSolver) -> Tensor:
        context.solver = solver
        with torch.autocast(right_side.device.type, enabled=False):
            return solver.refine(right_side.detach()).clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        solver = ShiftedNormalSolver(context.solver.operator, context.solver.step, gradient)
        return solver.solve(gradient, 4, reduction=0.03), None
