"""The automatic strength of the prior, from the data alone. The default network is trained under these rules."""

from dataclasses import dataclass

from torch import Tensor

from recon.problem import Problem

WARM_UP_ITERATIONS = 6


@dataclass(frozen=True)
class Strength:
    """Asks for the fixed point x = D(x - step grad f(x), sigma). Each field has shape (batch,)."""

    sigma: Tensor
    step: Tensor


def choose_strength(problem: Problem, factor: float = 1.0) -> Strength:
    """The setting for the default network under Douglas-Rachford; `factor` multiplies sigma.

    The denoiser's input holds the noise, and the error of what was not measured, which grows with the
    noise. The step (sigma / noise)^2 then weighs data against prior as Bayes' rule does.
    """
    missing = 1 - problem.coverage
    # No model of a scanner is exact, and its errors act like noise that undersampling magnifies.
    noise = (problem.noise.square() + (0.0003 + 0.004 * missing) ** 2).sqrt()
    step = 1 + 0.3 * missing**2 / noise
    return Strength(factor * noise * step.sqrt(), step)


def warm_up(problem: Problem, final: Strength, iterations: int = WARM_UP_ITERATIONS) -> list[Strength]:
    """Sigma falls to its final value from the size of the start's artefacts, which clears them sooner."""
    excess = (0.2 * (1 - problem.coverage) / final.sigma).clamp_min(1)
    return [Strength(final.sigma * excess ** (1 - done / iterations), final.step) for done in range(iterations)]
