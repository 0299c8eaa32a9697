"""The one typed, validated object that the command line, the TOML file and Python share."""

from pathlib import Path

from pipelines.settings.ct import CtSettings
from pipelines.settings.mri import MriSettings
from pipelines.settings.restore import RestoreSettings
from pipelines.settings.run import ClusterSettings, OutputSettings
from pipelines.settings.solver import SolverSettings


class Settings(RestoreSettings, MriSettings, CtSettings, ClusterSettings, OutputSettings, SolverSettings):
    """Every setting of a run."""

    @property
    def files(self) -> dict[str, Path]:
        """The paths among the settings, by field."""
        return {name: value for name, value in self if isinstance(value, Path)}
