"""What training minimises."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from recon.training.patches import PatchSource, normal, sharpened, with_phase

Objective = Callable[[nn.Module, np.random.Generator], Tensor]


def log_error(estimate: Tensor, truth: Tensor, floor: Tensor | float) -> Tensor:
    """Mean log squared error: PSNR up to sign and scale. The floor stops empty patches from dominating."""
    if estimate.is_complex():  # it is mostly the magnitude that people look at
        squares = torch.view_as_real(estimate - truth).square().sum(-1).lerp((estimate.abs() - truth.abs()) ** 2, 0.5)
    else:
        squares = (estimate - truth).square()
    return (squares.mean((1, 2, 3)) + floor).log().mean()


@dataclass(frozen=True)
class GaussianDenoising:
    """Remove white Gaussian noise, of a level drawn log-uniformly, from real or complex patches."""

    images: PatchSource
    synthetic: PatchSource
    batch: int = 12
    size: int = 64
    synthetic_share: float = 0.5
    complex_share: float = 0.0
    sigma_range: tuple[float, float] = (1.5 / 255, 50 / 255)

    def draw(self, rng: np.random.Generator, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Clean and noisy patches (batch, 1, size, size), and their noise levels (batch,)."""
        complex_valued = bool(rng.random() < self.complex_share)
        patches, sigmas = [], []
        for _ in range(self.batch):
            synthetic = rng.random() < self.synthetic_share * (0.5 if complex_valued else 1)
            patch = (self.synthetic if synthetic else self.images).draw(self.size, rng, 1.3 if synthetic else 2.0)
            if synthetic:
                patch = sharpened(patch, max(0.0, rng.uniform(-1, 2)))
            patches.append(with_phase(patch, rng) if complex_valued else patch)
            lowest, highest = np.log(self.sigma_range)
            # Synthetic scenes have more contrast than tissue, so they get the upper levels.
            sigmas.append(np.exp(rng.uniform((lowest + highest) / 2 if synthetic else lowest, highest)))
        clean, sigma = torch.stack(patches)[:, None], torch.tensor(sigmas, dtype=torch.float32)
        noisy = clean + sigma[:, None, None, None] * normal(clean.shape, rng, complex_valued)
        return clean.to(device), noisy.to(device), sigma.to(device)

    def __call__(self, model: nn.Module, rng: np.random.Generator) -> Tensor:
        clean, noisy, sigma = self.draw(rng, next(model.parameters()).device)
        return log_error(model(noisy, sigma), clean, 0.02 * sigma**2)
