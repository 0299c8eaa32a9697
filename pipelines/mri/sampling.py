"""What the pattern of measured samples on a Cartesian grid says."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def measured_samples(kspace: NDArray[Any]) -> NDArray[np.bool_]:
    """Which samples of zero-filled k-space (coil, ...) were measured."""
    measured = (kspace != 0).any(axis=0)
    whole_lines = np.ones_like(measured)
    for axis in range(measured.ndim):
        whole_lines &= measured.any(axis=tuple(np.delete(range(measured.ndim), axis)), keepdims=True)
    # A few zeros within lines that are otherwise measured are values, as in data stored as integers.
    return whole_lines if measured.sum() >= 0.99 * whole_lines.sum() else measured
