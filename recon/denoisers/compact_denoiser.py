"""The default network as a denoiser."""

from collections.abc import Mapping

import torch
from torch import Tensor

from recon.denoisers.base import Averagedness, Denoiser, each_image
from recon.denoisers.compact import CompactNetwork

_SMALLEST_SIGMA = 1e-6  # the network divides by sigma


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 convolutions are faster than float32 ones on the device."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class CompactDenoiser(CompactNetwork, Denoiser):
    averagedness = Averagedness(reason="the compact network is not constrained to be averaged")
    accepts_complex = True

    @classmethod
    def shaped_like(cls, weights: Mapping[str, Tensor]) -> "CompactDenoiser":
        fine, middle, coarse = (len(weights[f"{layer}.weight"]) for layer in ("head", "encode_middle.0", "bottom.0"))
        return cls((fine, middle, coarse))

    def use_fastest_precision(self) -> None:
        """Switch to bfloat16 on a CPU that has it, which doubles the speed."""
        device = self.head.weight.device
        if device.type == "cpu" and has_native_bfloat16(device):
            self.bfloat16()

    def forward(self, image: Tensor, sigma: Tensor | float) -> Tensor:
        if self.training:
            return super().forward(image, sigma)
        level = torch.as_tensor(sigma).clamp_min(_SMALLEST_SIGMA)
        if image.device.type != "cpu":
            return super().forward(image, level)
        # One image at a time: its activations stay in cache, and its rounding does not depend on the batch.
        return torch.cat([CompactNetwork.forward(self, *pair) for pair in each_image(image, level)])
