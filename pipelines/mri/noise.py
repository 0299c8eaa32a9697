"""Noise covariance from samples of noise alone."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def covariance_of(samples: NDArray[Any]) -> NDArray[np.complex64] | None:
    """E[n n^H] of (coil, sample), or None if they are too few, or blank, and would mislead."""
    coils, count = samples.shape
    if count < 2 * coils or not samples.any():
        return None
    precise = samples.astype(np.complex128)
    return (precise @ precise.conj().T / (count - 1)).astype(np.complex64)
