"""DnCNN (Zhang et al. 2017), from KAIR's or DeepInverse's checkpoints."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from operators.base import per_slice
from recon.denoisers.base import SMALLEST_SIGMA, Averagedness, Denoiser, one_at_a_time_on_cpu

_KAIR_LEVELS = (15 / 255, 25 / 255, 50 / 255)
_KAIR_BLIND_DEPTH = 20
_DEEPINVERSE_LEVEL = 2 / 255


class DnCNN(Denoiser):
    """A stack of convolutions that predicts the noise, or minus the noise if `sign` is 1.

    The network has no input for sigma. The image is scaled so that its noise has the
    `trained_level`; a blind network, whose level is None, gets it as it is.
    """

    averagedness = Averagedness(reason="DnCNN is not averaged by construction")

    def __init__(self, depth: int, width: int, sign: int = -1, trained_level: float | None = None) -> None:
        super().__init__()
        widths = [1, *[width] * (depth - 1), 1]
        self.layers = nn.ModuleList(nn.Conv2d(inputs, outputs, 3, padding=1) for inputs, outputs in pairwise(widths))
        self.sign, self.trained_level = sign, trained_level
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_kair(cls, weights: Mapping[str, Tensor]) -> "DnCNN":
        depth = len(weights) // 2
        network = cls(depth, len(weights["model.0.weight"]))
        network._load(weights, [f"model.{2 * index}" for index in range(depth)])
        if depth != _KAIR_BLIND_DEPTH:
            network.trained_level = network._highest_level_removed()
        return network

    @classmethod
    def from_deepinverse(cls, weights: Mapping[str, Tensor]) -> "DnCNN":
        depth = len(weights) // 2
        network = cls(depth, len(weights["in_conv.weight"]), 1, _DEEPINVERSE_LEVEL)
        network._load(weights, ["in_conv", *(f"conv_list.{index}" for index in range(depth - 2)), "out_conv"])
        return network

    def forward(self, images: Tensor, sigma: Tensor | float) -> Tensor:
        return one_at_a_time_on_cpu(self._denoise, images, sigma)

    def _denoise(self, images: Tensor, sigma: Tensor) -> Tensor:
        if self.trained_level is None:
            return images + self._change(images)
        gain = self.trained_level / per_slice(sigma, images).clamp_min(SMALLEST_SIGMA)
        # The network fails far outside 0 to 1, so only the detail is amplified, and only so far.
        detail = images - functional.avg_pool2d(images, 5, stride=1, padding=2, count_include_pad=False)
        scaled = 0.5 + gain.clamp_max(1) * (images - 0.5) + ((gain - 1).relu() * detail).clamp(-0.5, 0.5)
        return images + self._change(scaled) / gain

    def _change(self, features: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            features = layer(features).relu_()
        return self.sign * last(features)

    def _load(self, weights: Mapping[str, Tensor], names: list[str]) -> None:
        parts = ("weight", "bias")
        self.layers.load_state_dict(
            {f"{index}.{part}": weights[f"{name}.{part}"] for index, name in enumerate(names) for part in parts}
        )

    @torch.no_grad()
    def _highest_level_removed(self) -> float:
        """The level it was trained for, which a checkpoint does not state: above it, noise on grey survives."""
        noise = torch.randn(1, 1, 32, 32, generator=torch.Generator().manual_seed(0))
        for level in reversed(_KAIR_LEVELS[1:]):
            if (noise + self._change(0.5 + level * noise) / level).std() < 0.3:
                return level
        return _KAIR_LEVELS[0]
