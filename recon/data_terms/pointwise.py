"""Data terms g(Ax) with g a sum over the measurements. None has a Lipschitz gradient."""

from abc import abstractmethod

import torch
from torch import Tensor

from operators.base import Diagonal, LinearOperator, per_slice
from operators.prox import ShiftedNormalSolver
from recon.data_terms.base import EXACT, Accuracy, DataTerm, keep_nan
from recon.problem import PhotonCounts, Problem

_INNER_ROUNDS = 2
_INNER_CG_STEPS = 5
_RELAXATION = 1.5


class PointwiseTerm(DataTerm):
    """The prox is closed for a diagonal operator. Otherwise an inner ADMM on u = Ax goes on from call to call."""

    def __init__(self, operator: LinearOperator, start: Tensor, best_fit: Tensor, weights: Tensor | None = None):
        """`best_fit` minimises g. `weights` give the inner ADMM its metric, where g's curvature is far from even."""
        self.operator, self._weights = operator, 1.0 if weights is None else weights
        self._weighted = operator if weights is None else Diagonal(weights.sqrt()) @ operator
        self._solution, self._fit, self._dual = start, best_fit, torch.zeros_like(best_fit)
        self._solver: ShiftedNormalSolver | None = None
        self._step: Tensor | None = None

    @abstractmethod
    def prox_of_loss(self, values: Tensor, step: Tensor) -> Tensor:
        """The prox of step g, measurement by measurement."""

    def penalty(self, step: Tensor) -> Tensor:
        """(batch,): the inner ADMM's penalty. It converges fastest near the curvature of g."""
        return torch.ones_like(step)

    def prox(self, image: Tensor, step: Tensor) -> Tensor:
        if isinstance(self.operator, Diagonal):
            gain = self.operator.factors.abs().square()
            seen = self.operator(image)
            safe_gain = torch.where(gain > 0, gain, 1)
            moved = self.prox_of_loss(seen, per_slice(step, seen) * safe_gain) - seen
            return image + self.operator.adjoint(moved) / safe_gain
        penalty = self.penalty(step)
        if self._solver is None or step is not self._step:
            self._solver, self._step = ShiftedNormalSolver(self._weighted, step * penalty, self._solution), step
        reach = 1 / (per_slice(penalty, self._fit) * self._weights)
        for _ in range(_INNER_ROUNDS):
            pull = self.operator.adjoint(self._weights * (self._fit - self._dual))
            self._solution = self._solver.solve(image + self._solver.step * pull, _INNER_CG_STEPS)
            target = self._dual + torch.lerp(self._fit, self.operator(self._solution), _RELAXATION)
            self._fit = self.prox_of_loss(target, reach)
            self._dual = target - self._fit
        return keep_nan(self._solution, self._solver)

    def accuracy(self, index: int) -> Accuracy:
        if isinstance(self.operator, Diagonal):
            return EXACT
        return Accuracy(False, f"the data prox takes {_INNER_ROUNDS} warm-started rounds of an inner ADMM")


class Laplace(PointwiseTerm):
    """sqrt(2) noise |Ax - y|_1, for noise with outliers."""

    def __init__(self, problem: Problem, noise: Tensor) -> None:
        super().__init__(problem.operator, problem.start, problem.data)
        self._data, self._slope = problem.data, 2**0.5 * per_slice(noise, problem.data)

    def prox_of_loss(self, values: Tensor, step: Tensor) -> Tensor:
        error = values - self._data
        return self._data + error.sgn() * (error.abs() - step * self._slope).relu()


class Constraint(PointwiseTerm):
    """Ax = y, for data without noise. If no image fits exactly, it stands for the least-squares fits."""

    _STIFFNESS = 10.0

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem.operator, problem.start, problem.data)
        self._data = problem.data

    def penalty(self, step: Tensor) -> Tensor:
        return self._STIFFNESS / step

    def prox_of_loss(self, values: Tensor, step: Tensor) -> Tensor:
        return self._data


class Emission(PointwiseTerm):
    """Poisson counts c with mean u = Ax: the sum of u - c log u."""

    def __init__(self, photons: PhotonCounts, start: Tensor, noise: Tensor) -> None:
        super().__init__(photons.operator, start, photons.counts)
        self._counts, self._variance = photons.counts, noise.square()

    def penalty(self, step: Tensor) -> Tensor:
        return self._variance / torch.stack([counts.mean() for counts in self._counts]).clamp_min(1e-3)

    def prox_of_loss(self, values: Tensor, step: Tensor) -> Tensor:
        reach = step * per_slice(self._variance, values)
        shifted = values - reach
        root = (shifted.square() + 4 * reach * self._counts).sqrt()
        # The positive root of a quadratic, in whichever form does not cancel.
        return torch.where(shifted >= 0, (shifted + root) / 2, 2 * reach * self._counts / (root - shifted))


class Transmission(PointwiseTerm):
    """Poisson counts c with mean I exp(-u), u = Ax: the sum of I exp(-u) + c u."""

    def __init__(self, photons: PhotonCounts, incident: Tensor, start: Tensor, noise: Tensor) -> None:
        self._counts, self._incident = photons.counts, incident
        self._variance = per_slice(noise, photons.counts).square()
        some = photons.counts.clamp_min(0.5)
        # The curvature is the count, but rays through air at their full weight would stall conjugate gradients.
        dim = torch.stack([_low_count(counts) for counts in photons.counts])
        weights = self._variance * torch.minimum(some, per_slice(dim, some))
        super().__init__(photons.operator, start, (incident.clamp_min(0.5) / some).log(), weights)

    def penalty(self, step: Tensor) -> Tensor:
        return torch.full_like(step, 0.2)

    def prox_of_loss(self, values: Tensor, step: Tensor) -> Tensor:
        reach = step * self._variance
        shifted = values - reach * self._counts
        return shifted + _wright_omega((reach * self._incident).log() - shifted)


def _low_count(counts: Tensor) -> Tensor:
    """The count of a ray through the thick of the object."""
    seen = counts[counts > 0]
    return seen.kthvalue(1 + len(seen) * 3 // 10).values if len(seen) else counts.new_ones(())


def _wright_omega(level: Tensor) -> Tensor:
    """The w with w + log w = level, by Newton's method."""
    level = level.clamp_min(-50)
    root = torch.nn.functional.softplus(level)
    for _ in range(4):
        root = root * (1 + level - root.log()) / (1 + root)
    return root
