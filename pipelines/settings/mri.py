"""Settings for MRI input."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from pipelines.settings.base import SettingsGroup

TrajectoryUnits = Literal["cycles/pixel", "radians/pixel", "cycles/fov", "cycles/encoded-fov", "1/m", "radians/m"]


class MriSettings(SettingsGroup):
    """MRI input"""

    complex: bool = Field(False, description="write the complex image instead of its magnitude")
    noise_scan: Path | None = Field(
        None, description="ISMRMRD file with the noise lines (default: the scan's own, or the one its header names)"
    )
    ismrmrd_group: str | None = Field(None, description="which group to read, if an ISMRMRD file holds several scans")
    encoding: int | None = Field(None, ge=0, description="which ISMRMRD encoding space to read, if they differ")
    trajectory: Path | None = Field(None, description="BART trajectory (.cfl) of non-Cartesian .cfl data")
    trajectory_units: TrajectoryUnits | None = Field(
        None, description="cycles/pixel spans +-0.5, cycles/fov +-N/2 (default: from the trajectory's extent)"
    )
    matrix: tuple[PositiveInt, PositiveInt] | None = Field(
        None, description="rows and columns of a non-Cartesian image (default: from the file)"
    )
