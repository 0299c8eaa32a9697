"""The default network: a small U-Net for real and complex images."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

_PERIOD = 8  # three halvings
#: The features that a real image has; the others would be zero.
_REAL_FEATURES = [0, 1, 2, 3, 8]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, inner_width, 3, padding=1)
        self.second = nn.Conv2d(inner_width, width, 3, padding=1, bias=False)
        nn.init.zeros_(self.second.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.second(self.first(features).relu_()).add_(features)


class CompactNetwork(nn.Module):
    """Denoises (batch, 1, rows, columns) images, real or complex, at noise level `sigma`.

    The layers see the image in units of sigma, so D(c x, c sigma) = c D(x, sigma) for any c > 0.
    They see it without its local mean, which keeps bfloat16 accurate enough.
    """

    def __init__(
        self, widths: tuple[int, int, int] = (48, 64, 96), inner_widths: Mapping[str, int] | None = None
    ) -> None:
        """`inner_widths` gives the channels inside those residual blocks, by name, that differ from their scale's."""
        super().__init__()
        fine, middle, coarse = widths

        def block(name: str, width: int) -> _ResidualBlock:
            return _ResidualBlock(width, (inner_widths or {}).get(name, width))

        self.head = nn.Conv2d(10, fine, 3, padding=1)
        self.encode_fine = block("encode_fine", fine)
        self.encode_middle = nn.Sequential(nn.Conv2d(fine, middle, 2, 2), block("encode_middle.1", middle))
        self.bottom = nn.Sequential(
            nn.Conv2d(middle, coarse, 2, 2),
            block("bottom.1", coarse),
            block("bottom.2", coarse),
            nn.ConvTranspose2d(coarse, middle, 2, 2, bias=False),
        )
        self.decode_middle = nn.Sequential(
            block("decode_middle.0", middle),
            block("decode_middle.1", middle),
            nn.ConvTranspose2d(middle, fine, 2, 2, bias=False),
        )
        self.decode_fine = block("decode_fine", fine)
        self.tail = nn.Conv2d(fine, 8, 3, padding=1, bias=False)
        nn.init.zeros_(self.tail.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor, sigma: Tensor | float) -> Tensor:
        rows, columns = image.shape[-2:]
        level = torch.as_tensor(sigma, dtype=image.real.dtype, device=image.device).reshape(-1, 1, 1, 1)
        parts, head, tail = image, self.head.weight, self.tail.weight
        if image.is_complex():
            parts = torch.cat([image.real, image.imag], 1)
        else:
            head, tail = head[:, _REAL_FEATURES], tail[:4]
        padded = functional.pad(parts / level, (0, -columns % _PERIOD, 0, -rows % _PERIOD), mode="replicate")
        features = _features(padded).to(head.dtype).contiguous(memory_format=torch.channels_last)
        hidden = self._hidden_layers(functional.conv2d(features, head, self.head.bias, padding=1))
        change = functional.conv2d(hidden, tail, padding=1).to(level.dtype, memory_format=torch.contiguous_format)
        change = level * functional.pixel_shuffle(change, 2)[..., :rows, :columns]
        return image + (torch.complex(*change.chunk(2, 1)) if image.is_complex() else change)

    def _hidden_layers(self, features: Tensor) -> Tensor:
        fine = self.encode_fine(features)
        middle = self.encode_middle(fine)
        middle = self.decode_middle(self.bottom(middle).add_(middle))
        return self.decode_fine(middle.add_(fine))


def _features(image: Tensor) -> Tensor:
    """Half-size maps: the detail about the local mean, and that mean's direction (short near zero)."""
    mean = functional.interpolate(functional.avg_pool2d(image, _PERIOD), scale_factor=_PERIOD // 2, mode="bilinear")
    detail = functional.pixel_unshuffle(image, 2).unflatten(1, (-1, 4)) - mean[:, :, None]
    direction = mean * (mean.square().sum(1, keepdim=True) + 9).rsqrt()
    return torch.cat([0.25 * detail.flatten(1, 2), direction], 1)
