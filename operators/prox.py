"""The prox of a least-squares term, by warm-started, preconditioned conjugate gradients."""

import torch
from torch import Tensor

from operators.base import LinearOperator, inner, per_slice


class ShiftedNormalSolver:
    """Solves (I + step A^H A) x = b for one b after another, each time starting from the last x.

    The matrix has no eigenvalue below 1, so the error of x is at most `residual_norm`.
    """

    def __init__(self, operator: LinearOperator, step: Tensor | float, start: Tensor) -> None:
        self.operator, self.step, self.solution = operator, per_slice(step, start), start
        self.residual_norm = torch.zeros_like(self.step).flatten()
        self._exact = operator.normal_inverse(self.step)
        self._precondition = operator.preconditioner(self.step) or (lambda residual: residual)
        self._product: Tensor | None = None  # matrix times solution, kept to save one product a solve

    def solve(self, right_side: Tensor, iterations: int, tolerance: Tensor | float = 0.0) -> Tensor:
        """Take at most `iterations` steps; a slice stops once its residual norm is within `tolerance`."""
        if self._exact is not None:
            return self._exact(right_side)
        solution = self.solution
        residual = right_side - (self._apply(solution) if self._product is None else self._product)
        limit = per_slice(tolerance, solution).square()
        direction, previous = None, limit
        for _ in range(iterations):
            unsolved = inner(residual, residual) > limit
            if not unsolved.any():
                break
            smoothed = self._precondition(residual)
            energy = inner(residual, smoothed)
            direction = smoothed if direction is None else smoothed + _ratio(energy, previous) * direction
            product = self._apply(direction)
            length = _ratio(energy, inner(direction, product)) * unsolved
            solution, residual, previous = solution + length * direction, residual - length * product, energy
        self.solution, self._product = solution, right_side - residual
        self.residual_norm = inner(residual, residual).sqrt().flatten()
        return solution

    def _apply(self, image: Tensor) -> Tensor:
        return image + self.step * self.operator.normal(image)


def _ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    return torch.where(denominator > 0, numerator / denominator.clamp_min(1e-35), 0)
