"""Round lesions in even tissue, and how much of their contrast a reconstruction shows."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

DIAMETERS_MM = (4, 7, 10)
_SPACING_MM = 18


@dataclass(frozen=True)
class Lesion:
    diameter_mm: float
    #: In HU or percent; negative for a dark lesion.
    contrast: float
    centre: tuple[int, int]
    #: What it adds to the image.
    change: NDArray[np.float32]

    def recovered(self, difference: NDArray[Any]) -> float:
        """The mean over the lesion of (image with it) - (image without it), as a share of the true one."""
        inside = np.abs(self.change) > np.abs(self.change).max() / 2
        return float(difference[inside].mean() / self.change[inside].mean())


def place_lesions(
    tissue: NDArray[np.bool_],
    unit: NDArray[Any],
    pixel_mm: float,
    contrasts: tuple[float, ...],
    rng: np.random.Generator,
) -> list[Lesion]:
    """A bright and a dark lesion of each size and contrast, inside `tissue`, for as many as there is room.

    `unit` holds, at each pixel, the change of the image that is a contrast of 1.
    """
    free = ndimage.distance_transform_edt(tissue) * pixel_mm > max(DIAMETERS_MM) / 2
    rows, columns = np.indices(tissue.shape)
    lesions = []
    for diameter, contrast, sign in rng.permutation(list(product(DIAMETERS_MM, contrasts, (1, -1)))):
        if not free.any():
            break
        row, column = rng.choice(np.argwhere(free))
        distance = np.hypot(rows - row, columns - column)
        free &= distance * pixel_mm > _SPACING_MM
        covered = np.clip(diameter / pixel_mm / 2 - distance + 0.5, 0, 1)
        change = sign * contrast * unit[row, column] * covered
        lesions.append(Lesion(diameter, sign * contrast, (row, column), change.astype(np.float32)))
    return lesions
