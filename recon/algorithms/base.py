"""An algorithm is one map T, with the condition under which it is averaged."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from recon.data_terms.base import DataTerm
from recon.prior import Prior
from recon.strength import Strength


@dataclass
class Algorithm(ABC):
    """Below, f is the data term, D the denoiser at the strength's sigma, and t the strength's step."""

    data: DataTerm
    prior: Prior
    #: (batch,): an estimate of the Lipschitz constant L of f's gradient, for the algorithms that take it.
    lipschitz: Tensor

    #: What the theorem asks beyond a convex f and a theta-averaged D.
    condition = "theta < 1"

    @abstractmethod
    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        """T(state), and the image that it stands for."""

    @abstractmethod
    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        """The averagedness of T on one slice, given D's and L. It is 1 or more where `condition` fails."""


def compose(first: float, second: float) -> float:
    """The averagedness of a composition of two averaged maps (Combettes and Yamada, 2015); 1 if either is not."""
    if max(first, second) >= 1:
        return 1.0
    return (first + second - 2 * first * second) / (1 - first * second)
