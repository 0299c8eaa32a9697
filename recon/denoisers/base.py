"""The denoiser interface."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor, nn

#: Anything called as denoiser(x, sigma) on (batch, 1, rows, columns), DeepInverse's models included.
DenoiserLike = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Averagedness:
    """What is known of a denoiser: that it is theta-averaged, or nothing if `theta` is None."""

    theta: float | None = None
    #: True by construction; false for a numerical estimate.
    proved: bool = False
    reason: str = "nothing is known of the denoiser's averagedness"


class Denoiser(nn.Module):
    """`denoiser(x, sigma)` with x of shape (batch, 1, rows, columns) and sigma a number or (batch,)."""

    averagedness = Averagedness()
    #: Otherwise the real and imaginary parts are denoised apart.
    accepts_complex = False
    #: The weight of the implied prior grows as sigma to this power: 2 for an MMSE network, 1 for a threshold.
    sigma_power = 2.0
