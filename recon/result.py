"""What a reconstruction returns."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Status = Literal["converged", "max_iterations", "diverged"]


@dataclass(frozen=True)
class Guarantee:
    level: Literal["proved", "measured", "none"]
    reason: str
    #: The averagedness of the whole map, where it is known.
    theta: float | None = None


@dataclass(frozen=True)
class SliceResult:
    """The outcome for one slice. A slice that diverged has no image."""

    image: Tensor | None
    status: Status
    #: |T(x) - x| / |x| after each iteration.
    residuals: list[float]
    guarantee: Guarantee
    sigma: float
    step: float
