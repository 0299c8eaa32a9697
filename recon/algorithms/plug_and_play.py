"""Splitting algorithms with the denoiser in the place of the prior's prox."""

from collections.abc import Sequence

from torch import Tensor

from operators.base import per_slice
from recon.algorithms.base import Algorithm, compose
from recon.strength import Strength


class DouglasRachford(Algorithm):
    """T = Id / 2 + (2 D - Id)(2 prox_tf - Id) / 2, for any step. The image is the denoiser's output."""

    condition = "theta <= 1/2"

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        fitted = self.data.prox(state, strength.step)
        denoised = self.prior(2 * fitted - state, strength.sigma, running)
        return state + (denoised - fitted), denoised

    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        return 0.5 if theta <= 0.5 else 1.0


class Admm(DouglasRachford):
    """v = D(x + u), u += x - v, x = prox_tf(v - u). On x + u, that is Douglas-Rachford in the other order."""

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        denoised = self.prior(state, strength.sigma, running)
        multiplier = state - denoised
        return self.data.prox(denoised - multiplier, strength.step) + multiplier, denoised


class ProximalGradient(Algorithm):
    """T = D(Id - t grad f)."""

    condition = "theta < 1 and step L < 2"

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        descended = state - per_slice(strength.step, state) * self.data.gradient(state)
        denoised = self.prior(descended, strength.sigma, running)
        return denoised, denoised

    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        return compose(theta, float(strength.step[index]) * lipschitz / 2)


class HalfQuadratic(Algorithm):
    """T = D(prox_tf), for any step. It minimises the prior plus a smoothed f, not f itself."""

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        denoised = self.prior(self.data.prox(state, strength.step), strength.sigma, running)
        return denoised, denoised

    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        return compose(theta, 0.5)
