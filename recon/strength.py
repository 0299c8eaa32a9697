"""The automatic strength of the prior, from the data alone."""

from dataclasses import dataclass

from torch import Tensor

from recon.problem import Problem


@dataclass(frozen=True)
class Strength:
    """Asks for the fixed point x = D(x - step grad f(x), sigma). Each field has shape (batch,)."""

    sigma: Tensor
    step: Tensor


def choose_strength(problem: Problem, factor: float = 1.0) -> Strength:
    """The setting for the default network under Douglas-Rachford; `factor` multiplies sigma."""
    noise = problem.noise.clamp_min(0.003)
    sigma = (noise.square() + (0.04 * (1 - problem.coverage)) ** 2).sqrt()
    return Strength(factor * sigma, (sigma / noise).square())
