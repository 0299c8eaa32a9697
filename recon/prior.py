"""A denoiser as one run uses it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from operators.base import inner, per_slice
from recon.contrast import low_pass
from recon.denoisers.base import Averagedness, Denoiser, DenoiserLike, denoise

#: No denoiser brightens an image. One that does can still reach a fixed point, which would be a wrong image.
_MOST_GAIN = 1.25


class Prior:
    """Denoises the slices that are still running, each as if it were alone."""

    def __init__(self, denoiser: DenoiserLike, slices: int, spared_band: float = 0.0) -> None:
        """Spatial frequencies below `spared_band`, in cycles a pixel, pass through real images unchanged."""
        self._spared_band = spared_band
        self.denoiser = denoiser
        self._own = [denoiser.for_one_solve() if isinstance(denoiser, Denoiser) else denoiser for _ in range(slices)]
        #: Why a slice was set to NaN, by its index.
        self.failures: dict[int, str] = {}

    def averagedness(self, index: int = 0) -> Averagedness:
        """What is known of the denoiser, given how its calls on this slice went."""
        return getattr(self._own[index], "averagedness", Averagedness())

    def __call__(self, images: Tensor, sigma: Tensor, running: Sequence[int]) -> Tensor:
        denoised = images.clone()
        if images.device.type != "cpu" and self._own[0] is self.denoiser:
            denoised[list(running)] = self._denoise(self.denoiser, images[list(running)], sigma[list(running)])
        else:  # a CPU gains nothing from a batch, and rounds differently for each size of it
            for index in running:
                one = slice(index, index + 1)
                denoised[one] = self._denoise(self._own[index], denoised[one], sigma[one])
        energy = torch.maximum(inner(images, images), images[0].numel() * per_slice(sigma, images).square())
        for index, amplified in enumerate((inner(denoised, images) > _MOST_GAIN * energy).flatten().tolist()):
            if amplified:
                denoised[index], self.failures[index] = torch.nan, "the denoiser amplified the image"
        return denoised

    def _denoise(self, denoiser: DenoiserLike, images: Tensor, sigma: Tensor) -> Tensor:
        denoised = denoise(denoiser, images, sigma)
        if not self._spared_band or images.is_complex():
            return denoised
        return denoised + low_pass(images - denoised, self._spared_band)
