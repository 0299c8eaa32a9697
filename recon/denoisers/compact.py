"""The default network: a small U-Net for real and complex images."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_PERIOD = 8  # three halvings


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class CompactNetwork(nn.Module):
    """Denoises (batch, 1, rows, columns) images, real or complex, at noise level `sigma`.

    The layers see the image in units of sigma, so D(c x, c sigma) = c D(x, sigma) for any c > 0.
    They see it without its local mean, which keeps bfloat16 accurate enough.
    """

    def __init__(self, widths: tuple[int, int, int] = (48, 64, 96)) -> None:
        super().__init__()
        fine, middle, coarse = widths
        self.head = nn.Conv2d(10, fine, 3, padding=1)
        self.encode_fine = _ResidualBlock(fine)
        self.encode_middle = nn.Sequential(nn.Conv2d(fine, middle, 2, 2), _ResidualBlock(middle))
        self.bottom = nn.Sequential(
            nn.Conv2d(middle, coarse, 2, 2),
            _ResidualBlock(coarse),
            _ResidualBlock(coarse),
            nn.ConvTranspose2d(coarse, middle, 2, 2, bias=False),
        )
        self.decode_middle = nn.Sequential(
            _ResidualBlock(middle), _ResidualBlock(middle), nn.ConvTranspose2d(middle, fine, 2, 2, bias=False)
        )
        self.decode_fine = _ResidualBlock(fine)
        self.tail = nn.Conv2d(fine, 8, 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, sigma: Tensor | float) -> Tensor:
        rows, columns = image.shape[-2:]
        level = torch.as_tensor(sigma, dtype=image.real.dtype, device=image.device).reshape(-1, 1, 1, 1)
        parts = (image.real, image.imag) if image.is_complex() else (image, torch.zeros_like(image))
        padded = functional.pad(
            torch.cat(parts, 1) / level, (0, -columns % _PERIOD, 0, -rows % _PERIOD), mode="replicate"
        )
        change = self._layers(_features(padded).to(self.head.weight.dtype, memory_format=torch.channels_last))
        change = change.to(level.dtype, memory_format=torch.contiguous_format)
        if not image.is_complex():
            return torch.addcmul(image, level, functional.pixel_shuffle(change[:, :4], 2)[..., :rows, :columns])
        change = level * functional.pixel_shuffle(change, 2)[..., :rows, :columns]
        return image + torch.complex(change[:, :1], change[:, 1:])

    def _layers(self, features: Tensor) -> Tensor:
        fine = self.encode_fine(self.head(features))
        middle = self.encode_middle(fine)
        middle = self.decode_middle(self.bottom(middle).add_(middle))
        return self.tail(self.decode_fine(middle.add_(fine)))


def _features(image: Tensor) -> Tensor:
    """Half-size maps: the detail about the local mean, and that mean's direction (short near zero)."""
    mean = functional.interpolate(functional.avg_pool2d(image, _PERIOD), scale_factor=_PERIOD // 2, mode="bilinear")
    detail = functional.pixel_unshuffle(image, 2).unflatten(1, (2, 4)) - mean[:, :, None]
    direction = mean * (mean.square().sum(1, keepdim=True) + 9).rsqrt()
    return torch.cat([0.25 * detail.flatten(1, 2), direction], 1)
