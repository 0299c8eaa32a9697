"""What the groups of settings share."""

from pydantic import BaseModel, ConfigDict


class SettingsGroup(BaseModel):
    """Each field is a command-line option, a TOML key and a Python keyword; its description is the help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
