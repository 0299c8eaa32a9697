"""Random training patches from the user's images and from synthetic ones."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from recon.training.synthetic import dead_leaves


class PatchSource:
    """Cuts flipped, rescaled patches out of volumes (slice, row, column) whose values are about 0 to 1."""

    def __init__(self, volumes: Sequence[NDArray[np.float32]], labels: Sequence[str] = ()) -> None:
        self.volumes, self.labels = [torch.from_numpy(volume) for volume in volumes], labels
        # The root keeps one large volume from crowding out the small ones.
        shares = np.sqrt([volume.size for volume in volumes])
        self.shares = shares / shares.sum()

    @classmethod
    def synthetic(cls, count: int, size: int = 192, seed: int = 0) -> "PatchSource":
        rng = np.random.default_rng(seed)
        return cls([np.stack([dead_leaves(size, rng) for _ in range(count)])])

    def favouring(self, label: str) -> "PatchSource":
        """The same volumes, drawn by their size, and those with this label eight times as often."""
        favoured = copy(self)
        shares = np.array([volume.numel() for volume in self.volumes], float)
        shares[[index for index, own in enumerate(self.labels) if own == label]] *= 8
        favoured.shares = shares / shares.sum()
        return favoured

    def draw(self, size: int, rng: np.random.Generator, largest_zoom: float = 2.0) -> Tensor:
        """One (size, size) patch. Empty patches are mostly drawn again."""
        volume = self.volumes[rng.choice(len(self.volumes), p=self.shares)]
        zoom = 1.0 if rng.random() < 0.5 else rng.uniform(1, largest_zoom)
        side = min(round(size * zoom), *volume.shape[1:])
        for _ in range(4):
            index, top, left = (rng.integers(n) for n in np.subtract(volume.shape, (0, side - 1, side - 1)))
            patch = volume[index, top : top + side, left : left + side]
            if patch.mean() > 0.1:
                break
        return _resized_and_turned(patch, size, rng)

    def draw_whole(self, size: int, rng: np.random.Generator) -> Tensor:
        """Most or all of one slice, resized to (size, size). Some are mixed with the next, as a thick slice is."""
        volume = self.volumes[rng.choice(len(self.volumes), p=self.shares)]
        index = int(rng.integers(len(volume)))
        image = volume[index].lerp(volume[min(index + 1, len(volume) - 1)], max(0.0, rng.uniform(-0.5, 0.5)))
        top, bottom, left, right = (int(rng.uniform(0, 0.08) * n) for n in np.repeat(image.shape, 2))
        return _resized_and_turned(image[top : len(image) - bottom, left : image.shape[1] - right], size, rng)


def _resized_and_turned(patch: Tensor, size: int, rng: np.random.Generator) -> Tensor:
    if patch.shape != (size, size):
        patch = functional.interpolate(patch[None, None], size, mode="bicubic", antialias=True)[0, 0]
    patch = patch.rot90(int(rng.integers(4)))
    return (patch.flip(0) if rng.random() < 0.5 else patch).contiguous()


def sharpened(patch: Tensor, amount: float) -> Tensor:
    """Unsharp masking. On smooth images alone, a prior learns to erase the finest detail."""
    smooth = functional.pad(patch[None], (1, 1, 1, 1), "replicate")
    for _ in range(2):
        smooth = functional.avg_pool2d(smooth, 2, stride=1)
    return patch + amount * (patch - smooth[0])


def normal(shape: Sequence[int], rng: np.random.Generator, complex_valued: bool = False) -> Tensor:
    """Gaussian noise with unit variance in each real part."""
    if complex_valued:
        return torch.view_as_complex(normal((*shape, 2), rng))
    return torch.from_numpy(rng.standard_normal(tuple(shape), np.float32))


def smooth_field(size: int, knots: int, rng: np.random.Generator) -> Tensor:
    """A (size, size) field of about unit variance with `knots` independent values a side."""
    return functional.interpolate(normal((1, 1, knots, knots), rng), size, mode="bicubic", align_corners=True)[0, 0]


def with_phase(patch: Tensor, rng: np.random.Generator) -> Tensor:
    """The patch with a smooth phase, mostly small, and some phase that follows its structure."""
    size = patch.shape[-1]
    phase = rng.exponential(0.25) * smooth_field(size, int(rng.integers(2, 3 + size // 10)), rng)
    phase = phase + rng.normal(0, 0.25) * (patch - patch.mean()) * smooth_field(size, 4, rng)
    offset = rng.uniform(-np.pi, np.pi) if rng.random() < 0.25 else 0.0
    return patch * torch.exp(1j * (phase + offset))
