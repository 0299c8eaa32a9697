"""Settings for CT input."""

from pipelines.settings.base import SettingsGroup


class CtSettings(SettingsGroup):
    pass
