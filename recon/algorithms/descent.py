"""Algorithms that follow the gradient of the prior, with weight 1 / t. RED takes Id - D for that gradient."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from operators.base import per_slice
from recon.algorithms.base import Algorithm, compose
from recon.denoisers.base import SmoothPrior
from recon.strength import Strength

#: Gradient steps are this share of the longest that is stable, which leaves room for an L estimated from below.
SAFE_SHARE = 0.8


class RedGradientDescent(Algorithm):
    """T = Id - tau (grad f + (Id - D) / t).

    Id - D is cocoercive with constant 1 / (2 theta), like a convex gradient with Lipschitz constant 2 theta.
    """

    condition = "tau (L + 2 theta / step) < 2"

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        slope = self._prior_gradient(state, strength, running) / per_slice(strength.step, state)
        moved = state - per_slice(self._rate(strength), state) * (slope + self.data.gradient(state))
        return moved, moved

    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        return float((self._rate(strength) * (lipschitz + self._prior_lipschitz(strength) / strength.step))[index]) / 2

    def _rate(self, strength: Strength) -> Tensor:
        return 2 * SAFE_SHARE / (self.lipschitz + self._prior_lipschitz(strength) / strength.step)

    def _prior_gradient(self, state: Tensor, strength: Strength, running: Sequence[int]) -> Tensor:
        return state - self.prior(state, strength.sigma, running)

    def _prior_lipschitz(self, strength: Strength) -> Tensor | float:
        return 2 * (self.prior.averagedness().theta or 1.0)


class GradientDescent(RedGradientDescent):
    """T = Id - tau (grad f + grad g / t), for the smooth convex g of a `SmoothPrior`."""

    condition = "tau (L + L_prior / step) < 2"

    def _prior_gradient(self, state: Tensor, strength: Strength, running: Sequence[int]) -> Tensor:
        prior, slope = cast(SmoothPrior, self.prior.denoiser), torch.zeros_like(state)
        for index in running:
            slope[index] = prior.gradient(state[index][None, None], strength.sigma[index : index + 1])[0, 0]
        return slope

    def _prior_lipschitz(self, strength: Strength) -> Tensor | float:
        return cast(SmoothPrior, self.prior.denoiser).gradient_lipschitz(strength.sigma)


class RedProximalGradient(Algorithm):
    """T = prox_(tau f)(Id - tau (Id - D) / t), at tau = t: the inner map is then D itself."""

    def apply(self, state: Tensor, strength: Strength, running: Sequence[int]) -> tuple[Tensor, Tensor]:
        fitted = self.data.prox(self.prior(state, strength.sigma, running), strength.step)
        return fitted, fitted

    def averagedness(self, theta: float, lipschitz: float, strength: Strength, index: int) -> float:
        return compose(0.5, theta)
