"""The automatic settings of each algorithm with each kind of denoiser.

The constants were chosen on CT, MRI and restoration problems simulated from the training images.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recon.denoisers.base import Denoiser, DenoiserLike
from recon.problem import Problem
from recon.strength import Strength, choose_strength

#: Data are taken to be no cleaner than this, relative to the bright parts of the image.
NOISE_FLOOR = 0.002


@dataclass(frozen=True)
class Effort:
    max_iterations: int
    tolerance: float
    anderson: bool = False
    #: For this many iterations sigma falls towards its final value, from `first_sigma` or thereabouts.
    warm_up: int = 0


#: For a denoiser that is costly and of unknown averagedness, and for a convex prior.
NETWORK_EFFORT = {
    "drs": Effort(24, 1e-3),
    "admm": Effort(25, 1e-3),
    "pgd": Effort(100, 3e-4, warm_up=50),
    "hqs": Effort(40, 1e-3, warm_up=24),
    "red-gd": Effort(150, 3e-4, warm_up=80),
    "red-pgd": Effort(100, 3e-4, warm_up=50),
}
CONVEX_EFFORT = {
    "drs": Effort(200, 1e-4),
    "admm": Effort(200, 1e-4),
    "pgd": Effort(300, 1e-4, anderson=True, warm_up=30),
    "hqs": Effort(200, 1e-4, anderson=True, warm_up=24),
    "red-gd": Effort(300, 1e-4, anderson=True, warm_up=30),
    "red-pgd": Effort(300, 1e-4, anderson=True, warm_up=30),
    "gd": Effort(300, 1e-4, anderson=True, warm_up=30),
}


@dataclass(frozen=True)
class _Rule:
    """The prior's weight is level^sigma_power, and the step that Douglas-Rachford likes is (sigma / level)^sigma_power.

    Each of the two is the root sum of squares of a multiple of the noise and a multiple of the unmeasured share.
    """

    level: tuple[float, float]
    sigma: tuple[float, float]


_ANY_DENOISER = _Rule(level=(1.0, 0.003), sigma=(1.0, 0.04))
#: By the name of the denoiser's class, so that none need be imported.
_RULES = {
    "TotalVariation": _Rule(level=(0.7, 0.003), sigma=(1.0, 0.04)),
    "WaveletSparsity": _Rule(level=(0.7, 0.003), sigma=(1.0, 0.04)),
    "QuadraticFourier": _Rule(level=(1.0, 0.005), sigma=(1.0, 0.04)),
    "ConvexRidge": _Rule(level=(0.7, 0.003), sigma=(1.0, 0.02)),
}

#: The longest step of the algorithms whose fixed point worsens as the step grows, as a share of the wanted one and
#: outright.
_SHORTER_STEP = {"hqs": (0.5, 4.0), "red-pgd": (0.25, 2.0), "red-gd": (0.25, 1.0), "gd": (0.25, 1.0)}
PGD_STEP = 1.6
FIRST_SIGMA = 1.5


def default_effort(algorithm: str, denoiser: DenoiserLike) -> Effort:
    return (CONVEX_EFFORT if _rule(denoiser) is not _ANY_DENOISER or algorithm == "gd" else NETWORK_EFFORT)[algorithm]


def wanted_strength(problem: Problem, denoiser: DenoiserLike, factor: float) -> Strength:
    """The setting for Douglas-Rachford; `factor` multiplies sigma."""
    if type(denoiser).__name__ == "CompactDenoiser":
        return choose_strength(problem, factor)
    rule, noise = _rule(denoiser), problem.noise.clamp_min(NOISE_FLOOR)
    level, sigma = (
        ((of_noise * noise).square() + (of_gap * (1 - problem.coverage)) ** 2).sqrt()
        for of_noise, of_gap in (rule.level, rule.sigma)
    )
    return Strength(factor * sigma, (sigma / level) ** _power(denoiser))


def fit_strength(wanted: Strength, algorithm: str, denoiser: DenoiserLike, lipschitz: Tensor) -> Strength:
    """A step that suits the algorithm, with the sigma that keeps the prior's weight, sigma^sigma_power / step."""
    if algorithm == "pgd":
        step = torch.minimum(wanted.step, PGD_STEP / lipschitz)
    elif algorithm in _SHORTER_STEP:
        share, longest = _SHORTER_STEP[algorithm]
        step = (share * wanted.step).clamp_max(longest)
    else:
        return wanted
    return Strength(wanted.sigma * (step / wanted.step) ** (1 / _power(denoiser)), step)


def warm_up_schedule(
    wanted: Strength, final: Strength, algorithm: str, denoiser: DenoiserLike, length: int
) -> list[Strength]:
    """Sigma falls geometrically, which fills what was not measured far sooner than the final sigma would.

    Under half-quadratic splitting the step falls with it, so that the prior's weight stays (DPIR, Zhang et al. 2021).
    """
    excess = (FIRST_SIGMA * wanted.sigma / final.sigma).clamp_min(1)
    factors = (excess ** (1 - iteration / length) for iteration in range(length))
    if algorithm == "hqs":
        return [Strength(factor * final.sigma, factor ** _power(denoiser) * final.step) for factor in factors]
    return [Strength(factor * final.sigma, final.step) for factor in factors]


def _rule(denoiser: DenoiserLike) -> _Rule:
    return _RULES.get(type(denoiser).__name__, _ANY_DENOISER)


def _power(denoiser: DenoiserLike) -> float:
    return getattr(denoiser, "sigma_power", Denoiser.sigma_power)
