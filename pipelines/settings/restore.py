"""Settings for recon restore."""

from pipelines.settings.base import SettingsGroup


class RestoreSettings(SettingsGroup):
    pass
