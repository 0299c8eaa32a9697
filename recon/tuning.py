"""The automatic settings of each algorithm, for networks and for explicit convex priors.

The constants were chosen on CT, MRI and restoration problems simulated from the training images.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recon.denoisers.base import Denoiser, DenoiserLike
from recon.denoisers.compact_denoiser import CompactDenoiser, CompactPair
from recon.denoisers.fourier import QuadraticFourier
from recon.denoisers.ridge import ConvexRidge
from recon.denoisers.total_variation import TotalVariation
from recon.denoisers.wavelet import WaveletSparsity
from recon.problem import Problem
from recon.strength import WARM_UP_ITERATIONS, Strength, choose_strength, warm_up

#: Data are taken to be no cleaner than this, relative to the bright parts of the image.
NOISE_FLOOR = 0.003
#: Proximal gradient's step times L. Below 2, with room for an L that is estimated from below.
_GRADIENT_STEP = 1.6
_FIRST_DPIR_SIGMA = 49 / 255
#: Measured MRI holds finer detail than the complex network was trained on, so it follows the data more closely.
_COMPLEX_NOISE_SHARE = 0.75
#: The longer step that this gives needs a larger sigma to clear the aliasing.
_COMPLEX_SIGMA_FACTOR = 1.25


@dataclass(frozen=True)
class Defaults:
    max_iterations: int
    tolerance: float
    #: For this many iterations sigma falls towards its final value.
    warm_up: int = 0
    anderson: bool = False
    #: Where a long step blurs the fixed point or slows the way to it, the step is cut to this.
    longest_step: float = float("inf")
    #: Where the denoiser's input holds only part of the noise, sigma is smaller by this factor.
    sigma_share: float = 1.0


NETWORK_DEFAULTS = {
    "drs": Defaults(40, 3e-3, WARM_UP_ITERATIONS, anderson=True),
    "admm": Defaults(40, 3e-3, WARM_UP_ITERATIONS, anderson=True),
    "pgd": Defaults(80, 3e-4, 40, anderson=True, sigma_share=0.85),
    "hqs": Defaults(30, 1e-3, 16, longest_step=16, sigma_share=0.55),
    "red-gd": Defaults(100, 3e-4, 50, anderson=True, longest_step=2, sigma_share=0.7),
    "red-pgd": Defaults(40, 1e-3, 16, longest_step=8, sigma_share=0.7),
}
EXPLICIT_DEFAULTS = {
    "drs": Defaults(200, 1e-4),
    "admm": Defaults(200, 1e-4),
    "pgd": Defaults(300, 1e-4, 30, anderson=True),
    "hqs": Defaults(200, 1e-4, 16, longest_step=4, sigma_share=0.6),
    "red-gd": Defaults(300, 1e-4, 30, anderson=True, longest_step=1),
    "red-pgd": Defaults(200, 1e-4, 16, longest_step=4),
    "gd": Defaults(300, 1e-4, 30, anderson=True),
}


@dataclass(frozen=True)
class _ExplicitRule:
    """The prior's weight is level^sigma_power, and the level is the noise where everything is measured.

    Where little is, the few measurements must be followed closely, and the level is `sparse_share` of the noise.
    Sigma, which for an exact prox sets only the speed, must then reach `gap_sigma` to fill what is missing.
    """

    sparse_share: float
    gap_sigma: float


_EXPLICIT_RULES = {
    TotalVariation: _ExplicitRule(0.15, 0.03),
    WaveletSparsity: _ExplicitRule(0.15, 0.03),
    QuadraticFourier: _ExplicitRule(0.6, 0.03),
    ConvexRidge: _ExplicitRule(0.12, 0.07),
}


class Tuning:
    """The settings of one algorithm with one denoiser. Any denoiser without a rule of its own counts as a network."""

    def __init__(self, algorithm: str, denoiser: DenoiserLike) -> None:
        self._algorithm, self._is_own_network = algorithm, isinstance(denoiser, CompactPair | CompactDenoiser)
        self._power = getattr(denoiser, "sigma_power", Denoiser.sigma_power)
        self._rule = next((rule for kind, rule in _EXPLICIT_RULES.items() if isinstance(denoiser, kind)), None)
        self.defaults = (EXPLICIT_DEFAULTS if self._rule or algorithm == "gd" else NETWORK_DEFAULTS)[algorithm]

    def strength(self, problem: Problem, factor: float) -> Strength:
        """The automatic choice, with sigma times `factor`."""
        factor *= self.defaults.sigma_share
        if self._is_own_network and problem.start.is_complex():
            problem = replace(problem, noise=_COMPLEX_NOISE_SHARE * problem.noise)
            factor *= _COMPLEX_SIGMA_FACTOR
        if self._rule is None:
            wanted = choose_strength(problem, factor)
        else:
            share = self._rule.sparse_share + (1 - self._rule.sparse_share) * problem.coverage**2
            level = share * problem.noise.clamp_min(NOISE_FLOOR)
            sigma = (level.square() + (self._rule.gap_sigma * (1 - problem.coverage)) ** 2).sqrt()
            wanted = Strength(factor * sigma, (sigma / level) ** self._power)
        return self._with_step(wanted, wanted.step.clamp_max(self.defaults.longest_step))

    def guards_contrast(self, problem: Problem) -> bool:
        """Whether the steps of `recon.contrast` apply."""
        return self._is_own_network and problem.complete_band > 0

    def made_valid(self, strength: Strength, lipschitz: Tensor) -> Strength:
        """Only proximal gradient has a limit on this step."""
        if self._algorithm != "pgd":
            return strength
        return self._with_step(strength, torch.minimum(strength.step, _GRADIENT_STEP / lipschitz))

    def warm_up(self, problem: Problem, final: Strength, max_iterations: int) -> list[Strength]:
        """The strengths of the first iterations. A short run keeps a third of its iterations for the final one."""
        length = min(self.defaults.warm_up, max_iterations * 2 // 3)
        if self._algorithm != "hqs":
            return warm_up(problem, final, length)
        # DPIR (Zhang et al., 2021): the step falls with sigma, so that the prior's weight stays.
        excess = (_FIRST_DPIR_SIGMA / final.sigma).clamp_min(1) ** self._power
        return [self._with_step(final, final.step * excess ** (1 - done / length)) for done in range(length)]

    def _with_step(self, strength: Strength, step: Tensor) -> Strength:
        """Another step, with the sigma that keeps the prior's weight, sigma^sigma_power / step."""
        return Strength(strength.sigma * (step / strength.step) ** (1 / self._power), step)
