"""The data-term interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from operators.base import LinearOperator, per_slice
from operators.prox import ShiftedNormalSolver


@dataclass(frozen=True)
class Accuracy:
    """How a prox was solved for one slice."""

    #: Whether it was exact or had summable errors, as the convergence theorem needs.
    controlled: bool
    reason: str


EXACT = Accuracy(True, "the data prox has a closed form")


class DataTerm(ABC):
    """A convex function f of the image: a negative log-likelihood times the variance of the noise.

    An instance serves one run, since it starts each inner solve from the last.
    """

    operator: LinearOperator

    @abstractmethod
    def prox(self, image: Tensor, step: Tensor) -> Tensor:
        """The minimiser of |x - image|^2 / 2 + step f(x). Pass the same `step` object while it stays the same."""

    @abstractmethod
    def accuracy(self, index: int) -> Accuracy:
        """How the calls of `prox` so far were solved for one slice."""

    def gradient(self, image: Tensor) -> Tensor:
        """The gradient, which is Lipschitz with the squared norm of `operator`. Only smooth terms have one."""
        raise NotImplementedError(f"{type(self).__name__} has no Lipschitz gradient")


def keep_nan(solution: Tensor, solver: ShiftedNormalSolver) -> Tensor:
    """Given a NaN, conjugate gradients stop at their last solution, which would hide it from the driver."""
    return solution + per_slice(0 * solver.residual_norm, solution)
