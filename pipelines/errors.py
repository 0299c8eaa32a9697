"""The error that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class InputError(Exception):
    """Bad input or usage. The command line prints the message alone and exits with status 2."""

    @classmethod
    def in_file(cls, path: Path, cause: str) -> "InputError":
        return cls(f"{path}: {cause}")


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn what parsing libraries raise on a malformed file into an InputError."""
    try:
        yield
    except (InputError, ImportError):
        raise
    except Exception as error:
        raise InputError.in_file(path, f"damaged or inconsistent ({type(error).__name__}: {error})") from error
