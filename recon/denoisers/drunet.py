"""DRUNet (Zhang et al. 2021). Its layers have the names that DPIR's and DeepInverse's checkpoints use."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from operators.base import per_slice
from recon.denoisers.base import Averagedness, Denoiser, one_at_a_time_on_cpu

_PERIOD = 8  # three halvings


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.res = nn.Sequential(_convolution(width, width), nn.ReLU(inplace=True), _convolution(width, width))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.res(features)


class DRUNet(Denoiser):
    """A bias-free residual U-Net of four scales that takes sigma as a second channel."""

    averagedness = Averagedness(reason="DRUNet is not averaged by construction")

    def __init__(self, widths: tuple[int, ...] = (64, 128, 256, 512), blocks: int = 4) -> None:
        super().__init__()
        self.m_head, self.m_tail = _convolution(2, widths[0]), _convolution(widths[0], 1)
        self.m_body = nn.Sequential(*(_Block(widths[3]) for _ in range(blocks)))
        for scale in (1, 2, 3):
            fine, coarse = widths[scale - 1 : scale + 1]
            down = [*(_Block(fine) for _ in range(blocks)), nn.Conv2d(fine, coarse, 2, 2, bias=False)]
            up = [nn.ConvTranspose2d(coarse, fine, 2, 2, bias=False), *(_Block(fine) for _ in range(blocks))]
            self.add_module(f"m_down{scale}", nn.Sequential(*down))
            self.add_module(f"m_up{scale}", nn.Sequential(*up))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def shaped_like(cls, weights: Mapping[str, Tensor]) -> Self:
        stages = ("m_down1", "m_down2", "m_down3", "m_body")
        widths = tuple(len(weights[f"{stage}.0.res.0.weight"]) for stage in stages)
        return cls(widths, blocks=sum(name.startswith("m_body.") for name in weights) // 2)

    def forward(self, images: Tensor, sigma: Tensor | float) -> Tensor:
        return one_at_a_time_on_cpu(self._denoise, images, sigma)

    def _denoise(self, images: Tensor, sigma: Tensor) -> Tensor:
        rows, columns = images.shape[-2:]
        with_level = torch.cat([images, per_slice(sigma, images).expand_as(images)], 1)
        skipped = [self.m_head(functional.pad(with_level, (0, -columns % _PERIOD, 0, -rows % _PERIOD), "replicate"))]
        for scale in (1, 2, 3):
            skipped.append(self.get_submodule(f"m_down{scale}")(skipped[-1]))
        features = self.m_body(skipped[-1])
        for scale in (3, 2, 1):
            features = self.get_submodule(f"m_up{scale}")(features + skipped.pop())
        return self.m_tail(features + skipped.pop())[..., :rows, :columns]
