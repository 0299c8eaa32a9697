"""Settings for MRI input."""

from pydantic import Field

from pipelines.settings.base import SettingsGroup


class MriSettings(SettingsGroup):
    complex: bool = Field(False, description="write the complex image instead of its magnitude")
