"""Where one scan's volume, reports and slice store go, and what may be replaced there."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pipelines.errors import InputError

ENDINGS = {".h5": "hdf5", ".hdf5": "hdf5", ".nii.gz": "nifti", ".nii": "nifti"}
DEFAULT_ENDINGS = {"hdf5": ".h5", "nifti": ".nii.gz", "dicom": ""}
STORE_ENDING = ".partial"


def ending_of(path: Path) -> str:
    """The ending that names an output format, or an empty string."""
    return next((ending for ending in ENDINGS if path.name.lower().endswith(ending)), "")


@dataclass(frozen=True, slots=True)
class Destination:
    """`path` is absolute. It is a file, or for DICOM a folder."""

    path: Path
    format: str

    @property
    def store(self) -> Path:
        return self.path.with_name(self.path.name + STORE_ENDING)

    @property
    def writer(self) -> ModuleType:
        return import_module(f"pipelines.writers.{self.format}")

    def report(self, kind: str) -> Path:
        """The report of a kind, json or html: out.report.json beside out.h5."""
        ending = "" if self.format == "dicom" else ending_of(self.path)
        return self.path.with_name(f"{self.path.name[: len(self.path.name) - len(ending)]}.report.{kind}")

    def is_taken(self) -> bool:
        """Whether writing here would replace something. An empty folder may be filled."""
        if self.format == "dicom" and self.path.is_dir():
            return any(self.path.iterdir())
        return os.path.lexists(self.path)

    def check_replaceable(self) -> None:
        """Refuse what even --overwrite must not remove."""
        if self.format != "dicom":
            if self.path.exists() and not self.path.is_file():
                raise InputError.in_file(self.path, "exists and is not a file")
        elif self.path.exists():
            if not self.path.is_dir():
                raise InputError.in_file(self.path, "is a file, but DICOM output is a folder")
            if self.path.is_symlink() or self.path.is_mount() or self.path.samefile(Path.cwd()):
                raise InputError.in_file(self.path, "cannot be replaced as a whole; name a new folder inside it")
            if any(entry.suffix != ".dcm" or entry.is_dir() for entry in self.path.iterdir()):
                raise InputError.in_file(self.path, "holds other things than .dcm files; name a new folder")

    def check_apart_from(self, inputs: Iterable[Path]) -> None:
        """Refuse to write over an input, under whatever name or link it is reached."""
        ours = {_identity(path) for path in (self.path, self.report("json"), self.report("html"))} - {None}
        for path in inputs if ours else ():
            if _identity(path) in ours or _identity(path.resolve().parent) in ours:
                raise InputError.in_file(self.path, f"the output would replace the input {path}")


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
