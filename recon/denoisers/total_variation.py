"""The prox of isotropic total variation, by accelerated projected gradient steps on its dual."""

from dataclasses import dataclass
from math import sqrt

import torch
from torch import Tensor

from recon.denoisers.base import Averagedness, Denoiser, each_image

_STEPS_BETWEEN_CHECKS = 10
_MOST_STEPS, _MOST_WARM_STEPS = 2000, 40


@dataclass(frozen=True)
class _Solved:
    noisy: Tensor
    dual: Tensor


class TotalVariation(Denoiser):
    """argmin |x - y|^2 / 2 + weight sigma TV(x), with forward differences that stop at the border.

    The parts of a complex image share one gradient length, and its weight is sqrt(2) larger, as its noise is.
    The duality gap bounds the distance to the true prox, and the solve stops once that is within
    `tolerance` sigma a pixel. Inside an iteration the dual is carried from call to call, and the solve stops
    once the bound is within the change of the input, or after 40 steps: a fixed point is then an exact one.
    """

    averagedness = Averagedness(
        0.5,
        True,
        "total variation is convex, so its prox is firmly non-expansive; the inner solve is warm-started, "
        "stopped by its duality gap or a step limit, and exact at a fixed point",
    )
    accepts_complex = True
    sigma_power = 1.0

    def __init__(self, weight: float = 0.75, tolerance: float = 0.01) -> None:
        super().__init__()
        self.weight, self.tolerance = weight, tolerance
        self._last: list[_Solved] | None = None

    def for_one_solve(self) -> "TotalVariation":
        remembering = TotalVariation(self.weight, self.tolerance)
        remembering._last = []
        return remembering

    def forward(self, images: Tensor, sigma: Tensor | float) -> Tensor:
        answers, solved = [], []
        for index, (image, level) in enumerate(each_image(images, sigma)):
            noisy = torch.cat([image[0].real, image[0].imag]) if image.is_complex() else image[0].clone()
            weight = self.weight * float(level) * sqrt(len(noisy))
            if self._last and len(self._last) == len(images):
                last = self._last[index]
                error = float((noisy - last.noisy).detach().norm())
                parts, dual = _prox(noisy, weight, last.dual, error, _MOST_WARM_STEPS)
            else:
                error = self.tolerance * float(level) * sqrt(noisy.numel())
                steps = _MOST_STEPS if self._last is None else _MOST_WARM_STEPS
                parts, dual = _prox(noisy, weight, noisy.new_zeros(2, *noisy.shape), error, steps)
            answers.append(torch.complex(parts[:1], parts[1:]) if image.is_complex() else parts)
            solved.append(_Solved(noisy, dual))
        if self._last is not None:
            self._last = solved
        return torch.stack(answers)


def _prox(noisy: Tensor, weight: float, dual: Tensor, error: float, most_steps: int) -> tuple[Tensor, Tensor]:
    """The prox of `noisy` (part, row, column) and its dual: vectors (direction, part, row, column) of length <= 1."""
    if not weight > 0:
        return noisy, dual
    scaled, ahead = noisy / weight, dual
    for step in range(1, most_steps + 1):
        moved = torch.add(ahead, _differences(_plus_divergence(scaled, ahead)), alpha=1 / 8)
        moved = moved * _squared_length(moved).clamp_min(1).rsqrt()
        ahead, dual = torch.lerp(dual, moved, 1 + (step - 1) / (step + 3)), moved
        if step % _STEPS_BETWEEN_CHECKS == 0:
            slopes = _differences(_plus_divergence(scaled, dual)).detach()
            gap = (_squared_length(slopes).sqrt() - (slopes * dual.detach()).sum((0, 1))).sum()
            if not 2 * weight**2 * float(gap) > error**2:  # also ends on a NaN
                break
    return weight * _plus_divergence(scaled, dual), dual


def _differences(image: Tensor) -> Tensor:
    slopes = image.new_zeros(2, *image.shape)
    slopes[0, :, :-1] = image.diff(dim=1)
    slopes[1, :, :, :-1] = image.diff(dim=2)
    return slopes


def _plus_divergence(image: Tensor, field: Tensor) -> Tensor:
    """The image minus the adjoint of `_differences` applied to the field."""
    total = (image + field[0]).add_(field[1])
    total[:, 1:] -= field[0, :, :-1]
    total[:, :, 1:] -= field[1, :, :, :-1]
    return total


def _squared_length(field: Tensor) -> Tensor:
    return field.flatten(0, 1).square().sum(0)
