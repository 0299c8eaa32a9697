"""Scan geometry as a value, in ASTRA's convention: row 0 is +y and columns run along +x."""

from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Geometry:
    """Parallel beam, or flat fan beam when the two source distances are given. Lengths share one unit."""

    angles: NDArray[np.float64]  # radians, in any order
    bins: int
    image_shape: tuple[int, int]
    bin_spacing: float = 1.0
    pixel_size: float = 1.0
    #: Where the rotation axis falls on the detector, in bins from its middle, (bins - 1) / 2.
    axis_offset: float = 0.0
    source_to_origin: float | None = None
    source_to_detector: float | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Geometry) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[bytes, ...]:
        return tuple(np.asarray(getattr(self, field.name), np.float64).tobytes() for field in fields(self))

    @property
    def is_fan(self) -> bool:
        return self.source_to_origin is not None

    @property
    def views(self) -> int:
        return len(self.angles)

    @property
    def bin_positions(self) -> NDArray[np.float64]:
        """Each bin's signed distance along the detector from the axis's shadow."""
        return (np.arange(self.bins) - (self.bins - 1) / 2 - self.axis_offset) * self.bin_spacing

    @property
    def fan_angles(self) -> NDArray[np.float64]:
        """Each ray's angle to the central ray; zero for parallel beam."""
        return np.arctan2(self.bin_positions, self.source_to_detector or np.inf)

    @property
    def ray_offsets(self) -> NDArray[np.float64]:
        """Each ray's signed distance from the axis."""
        return self.source_to_origin * np.sin(self.fan_angles) if self.source_to_origin else self.bin_positions

    @property
    def ray_spacing(self) -> float:
        """The distance between neighbouring rays at the axis."""
        return self.bin_spacing * (self.source_to_origin or 1) / (self.source_to_detector or 1)
