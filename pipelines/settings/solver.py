"""Settings of the iteration."""

from typing import Literal

from pydantic import Field

from pipelines.settings.base import SettingsGroup


class SolverSettings(SettingsGroup):
    algorithm: Literal["drs", "admm", "pgd", "hqs", "red-gd", "red-pgd", "gd", "direct"] = Field(
        "drs", description="splitting algorithm; direct is FBP or zero filling"
    )
    denoiser: str = Field("compact", description="a denoiser's name or a weights file")
    strength: float = Field(1.0, gt=0, description="factor on the automatic strength of the prior")
    max_iterations: int | None = Field(None, ge=1, description="most iterations for a slice (default: automatic)")
    tolerance: float | None = Field(
        None, ge=0, description="stop at this relative fixed-point residual; 0 never stops early (default: automatic)"
    )
    data_term: Literal["gaussian", "poisson", "laplace", "constraint"] = Field(
        "gaussian", description="noise model; constraint asks for Ax = y"
    )
