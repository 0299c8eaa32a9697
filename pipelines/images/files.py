"""Finding image files, and telling their format from their content."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import h5py

from pipelines.errors import InputError

ImageFormat = Literal["dicom", "nifti", "png", "hdf5"]


def image_format(file: Path) -> ImageFormat | None:
    try:
        with file.open("rb") as stream:
            head = stream.read(352)
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(file) as unpacked:
                return "nifti" if _is_nifti(unpacked.read(352)) else None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None
    except OSError as error:
        raise InputError.in_file(file, f"cannot be read: {error.strerror}") from None
    if head[128:132] == b"DICM" or _is_bare_dicom(head):
        return "dicom"
    if head.startswith(b"\x89PNG"):
        return "png"
    if _is_nifti(head):
        return "nifti"
    return "hdf5" if h5py.is_hdf5(file) else None


def files_under(path: Path) -> Iterator[Path]:
    """The file itself, or the visible files of a tree, in the order in which a person numbers them."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted((name for name in subfolders if not name.startswith(".")), key=_natural_order)
        for name in sorted(names, key=_natural_order):
            if not name.startswith(".") and Path(folder, name).is_file():
                yield Path(folder, name)


def _natural_order(name: str) -> list[int | str]:
    return [int(part) if part.isdecimal() else part.lower() for part in re.split(r"(\d+)", name)]


def _is_nifti(head: bytes) -> bool:
    return head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0"


def _is_bare_dicom(head: bytes) -> bool:
    """Without a preamble, a DICOM file starts in group 2 or 8, and soon names its kind by a standard UID."""
    return head[:2] in (b"\2\0", b"\10\0") and b"1.2.840.10008" in head
