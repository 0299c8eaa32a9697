"""Recognise an input's format from its content, and open it as a Scan.

A reader is a module of this package with a cheap `recognises(source, settings) -> bool` and
`open_scan(source, settings) -> Scan`. A new format is one such module and one name in READERS.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from pipelines.errors import InputError, blaming
from pipelines.limits import check_limit
from pipelines.readers.source import Source, open_source
from pipelines.scan import Scan
from pipelines.settings import Settings

#: In the order in which they are asked. Datasets that the user names come before any guess.
READERS = (
    "generic_ct",
    "data_exchange",
    "plain_ct",
    "fastmri",
    "plain_mri",
    "ismrmrd",
    "nxtomo",
    "lodopab",
    "cfl",
    "dicom_ct_pd",
)


def open_scan(path: Path, settings: Settings) -> Scan:
    """Read a scan's headers. Raises InputError, naming the file and the cause, if it cannot be reconstructed."""
    with blaming(path), open_source(path) as source:
        reader = _reader_of(source, settings)
        if reader is None:
            raise InputError.in_file(path, _why_unknown(source))
        return reader.open_scan(source, settings)


def is_scan(path: Path, settings: Settings) -> bool:
    """Whether a reader claims the file or folder. Raises InputError for a file too damaged to tell."""
    with blaming(path), open_source(path) as source:
        return _reader_of(source, settings) is not None


@dataclass(frozen=True)
class Reader:
    """How a run opens its inputs, and tells them from other files in a folder. Both must be picklable."""

    open_scan: Callable[[Path, Settings], Scan] = open_scan
    is_scan: Callable[[Path, Settings], bool] = is_scan


def check_size(scan: Scan) -> None:
    """Refuse a scan whose volume would be empty or past the limits."""
    if 0 in scan.info.shape:
        raise InputError.in_file(scan.path, f"holds no data: the volume would have shape {scan.info.shape}")
    check_limit(scan.path, "slices", scan.info.slice_count)
    check_limit(scan.path, "pixels a side", max(scan.info.shape[-2:]))


def _reader_of(source: Source, settings: Settings) -> ModuleType | None:
    readers = (import_module(f"{__name__}.{name}") for name in READERS)
    return next((reader for reader in readers if reader.recognises(source, settings)), None)


def _why_unknown(source: Source) -> str:
    from pipelines.images import is_image_input

    if is_image_input(source.path):
        return "holds images, not raw data; give it to 'recon simulate', 'recon restore' or 'recon train'"
    if source.hdf5 is not None:
        return (
            "an HDF5 file in no known raw-data layout (Data Exchange, NXtomo, LoDoPaB, fastMRI, ISMRMRD or the plain "
            "one); for other CT layouts, name the datasets with the options in 'recon run --help'"
        )
    if source.path.is_dir():
        return "no raw CT or MRI data in this folder"
    return "not raw CT or MRI data in a known format (HDF5, NeXus, DICOM-CT-PD or BART's .cfl)"
