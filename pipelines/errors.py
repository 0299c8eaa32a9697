"""The error that the user can fix."""

from pathlib import Path


class InputError(Exception):
    """Bad input or usage. The command line prints the message alone and exits with status 2."""

    @classmethod
    def in_file(cls, path: Path, cause: str) -> "InputError":
        return cls(f"{path}: {cause}")
