"""BM3D (Dabov et al. 2007), through the `bm3d` package."""

import torch
from torch import Tensor
from torch.nn import functional

from recon.denoisers.base import SMALLEST_SIGMA, Averagedness, Denoiser, each_image

_SMALLEST_SIDE = 16  # the package needs more than one block


class BM3D(Denoiser):
    """Runs on the CPU wherever the images are."""

    averagedness = Averagedness(reason="BM3D is not continuous, so it is not averaged")

    def forward(self, images: Tensor, sigma: Tensor | float) -> Tensor:
        import bm3d

        profile = bm3d.BM3DProfile()
        profile.num_threads = 1  # with more, the result differs from call to call
        rows, columns = images.shape[-2:]
        padding = (0, max(_SMALLEST_SIDE - columns, 0), 0, max(_SMALLEST_SIDE - rows, 0))
        denoised = [
            torch.from_numpy(bm3d.bm3d(image[0, 0].numpy(), max(float(level), SMALLEST_SIGMA), profile))
            for image, level in each_image(functional.pad(images.detach().cpu(), padding, "replicate"), sigma)
        ]
        return torch.stack(denoised)[:, None, :rows, :columns].to(images)
