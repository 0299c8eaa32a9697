"""Weighted least squares, |Ax - y|^2 / 2. The weights are folded into A and y."""

import torch
from torch import Tensor

from operators.base import norm
from operators.prox import ShiftedNormalSolver
from recon.data_terms.base import EXACT, Accuracy, DataTerm, keep_nan
from recon.problem import Problem

_MOST_CG_STEPS = 200


class Gaussian(DataTerm):
    """With `controlled`, the prox is solved to a tolerance; otherwise by a few warm-started steps."""

    def __init__(self, problem: Problem, controlled: bool = False) -> None:
        self.operator, self._controlled = problem.operator, controlled
        self._backprojection = problem.operator.adjoint(problem.data)
        self._start = self._argument = problem.start
        self._solver: ShiftedNormalSolver | None = None
        self._step: Tensor | None = None
        self._calls = 0
        self._missed = torch.zeros(len(problem.start), dtype=torch.bool, device=problem.start.device)

    def gradient(self, image: Tensor) -> Tensor:
        return self.operator.normal(image) - self._backprojection

    def prox(self, image: Tensor, step: Tensor) -> Tensor:
        if self._solver is None or step is not self._step:
            last = self._start if self._solver is None else self._solver.solution
            self._solver, self._step = ShiftedNormalSolver(self.operator, step, last), step
        right_side = image + self._solver.step * self._backprojection
        if not self._controlled:
            return keep_nan(self._solver.refine(right_side), self._solver)
        self._calls += 1
        size = norm(self._start) + norm(self._backprojection)
        rounding = torch.finfo(size.dtype).eps * size
        allowed = torch.maximum(0.1 * size * self._calls**-1.5, rounding)
        # The proof needs only `allowed`; an error below the iteration's own stride keeps the residual meaningful.
        stride = norm(image - self._argument) if self._calls > 1 else 0.1 * allowed
        self._argument = image
        solution = self._solver.solve(right_side, _MOST_CG_STEPS, (0.3 * stride).clamp(rounding, allowed))
        self._missed |= self._solver.residual_norm > 1.01 * allowed
        return keep_nan(solution, self._solver)

    def accuracy(self, index: int) -> Accuracy:
        if self._solver is not None and self.operator.normal_inverse(self._solver.step) is not None:
            return EXACT
        if not self._controlled:
            return Accuracy(False, "the data prox takes only a few warm-started conjugate-gradient steps")
        if self._missed[index]:
            return Accuracy(False, f"the data prox missed its tolerance in {_MOST_CG_STEPS} conjugate-gradient steps")
        return Accuracy(True, "the error of the k-th data prox is held below c / k^1.5, which is summable")
