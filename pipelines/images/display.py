"""Turning image values into grey levels."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

SOFT_TISSUE_WINDOW = (-160.0, 240.0)


def display_window(images: Iterable[NDArray[Any]], units: str) -> tuple[float, float]:
    """The values to show as black and as white, from a few real images of a volume."""
    values = np.concatenate([thinned(image) for image in images])
    if units == "HU" and np.mean((values > SOFT_TISSUE_WINDOW[0]) & (values < SOFT_TISSUE_WINDOW[1])) > 0.02:
        return SOFT_TISSUE_WINDOW
    low, high = map(float, np.percentile(values, [0.5, 99.5]))
    if high - low <= 1e-3 * np.ptp(values):  # a tiny object in an empty field
        low, high = float(values.min()), float(values.max())
    if -0.25 * high < low < 0.25 * high:  # the background is zero but for noise
        low = 0.0
    return low, high if high > low else low + 1.0


def thinned(image: NDArray[Any]) -> NDArray[Any]:
    """Enough of an image's values for a percentile."""
    return image[:: max(1, image.shape[0] // 128), :: max(1, image.shape[1] // 128)].ravel()


def grey_levels(image: NDArray[Any], window: tuple[float, float]) -> NDArray[np.uint8]:
    low, high = window
    return np.clip((image - low) * (255 / (high - low)) + 0.5, 0, 255).astype(np.uint8)
