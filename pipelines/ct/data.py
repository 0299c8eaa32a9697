"""What a CT reader delivers."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Sinograms:
    """Finite float32 line integrals (slice, view, bin), and what is known of their noise."""

    line_integrals: NDArray[np.float32]
    #: False for a ray that was not measured or is bad. Its value is interpolated, and gets no weight.
    valid: NDArray[np.bool_] | None = None
    #: Detector counts with no object, broadcast against the line integrals. They need only be
    #: proportional to photons: the level of the noise is measured from the data.
    incident: NDArray[np.float32] | None = None
