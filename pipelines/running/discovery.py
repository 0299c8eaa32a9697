"""From the paths that the user names to the scans among them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipelines.errors import InputError
from pipelines.readers import Reader
from pipelines.readers.source import open_source
from pipelines.running.destination import STORE_ENDING
from pipelines.settings import Settings
from pipelines.writers.hdf5 import is_result

#: In a folder, a file with one of these endings is meant as a scan: if it is unreadable, that is a failure.
_SCAN_ENDINGS = {".h5", ".hdf5", ".hdf", ".nxs", ".nx", ".mrd", ".ismrmrd", ".cfl"}


@dataclass
class Found:
    """Absolute paths, each once."""

    #: They include broken ones, so that those are reported.
    scans: list[Path] = field(default_factory=list)
    #: Sound HDF5 files that hold no scan and belong to none.
    ignored: list[Path] = field(default_factory=list)
    #: Resolved paths of files that the scans read.
    sources: set[Path] = field(default_factory=set)


def real_path(path: Path) -> Path:
    """`Path.resolve` raises on a link to itself, which a careless `ln -s` makes."""
    return Path(os.path.realpath(path))


def find_scans(inputs: Sequence[Path], output: Path, settings: Settings, reader: Reader) -> Found:
    """Every file that is named, and every scan in the folders that are named, less their companion files."""
    for path in inputs:
        if not path.exists():
            raise InputError.in_file(path, "no such file or folder")
    search = _Search(output, settings, reader)
    candidates: dict[Path, Path] = {}
    for path in inputs:
        # A folder without scans stays as a candidate, so that opening it says what it holds instead.
        for scan in (list(search.folder(path)) if path.is_dir() else None) or [path]:
            candidates.setdefault(real_path(scan), scan)
    found = Found(sources=set(candidates))
    companions: set[Path] = set()
    if len(candidates) + len(search.ignored) > 1:
        # The .hdr of a pair may name the same files as its .cfl; the .cfl, asked first, is then the scan.
        for real, path in sorted(candidates.items(), key=lambda item: item[1].suffix not in _SCAN_ENDINGS):
            if real not in companions and path.is_file():
                with suppress(InputError):
                    companions |= {source.resolve() for source in reader.open_scan(path, settings).sources()} - {real}
    found.scans = [path for real, path in candidates.items() if real not in companions]
    found.ignored = [path for path in search.ignored if path.resolve() not in companions]
    found.sources |= companions | {path.resolve() for path in found.ignored}
    return found


class _Search:
    def __init__(self, output: Path, settings: Settings, reader: Reader) -> None:
        self.output, self.settings, self.reader = output, settings, reader
        self.ignored: list[Path] = []

    def folder(self, folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
        """The scans in and under a folder. One that cannot be read counts as a broken scan."""
        if folder.resolve() in ancestors:  # a link back up the tree
            return
        try:
            entries = sorted(Path(entry.path) for entry in os.scandir(folder) if not entry.name.startswith("."))
            is_scan = self.reader.is_scan(folder, self.settings)
        except (OSError, InputError):
            yield folder
            return
        if is_scan:
            yield folder
        for entry in entries:
            if entry.is_dir():
                if entry != self.output and entry.suffix != STORE_ENDING:
                    yield from self.folder(entry, ancestors | {folder.resolve()})
            elif (not is_scan or entry.suffix.lower() in _SCAN_ENDINGS) and self._is_meant_as_scan(entry):
                yield entry

    def _is_meant_as_scan(self, path: Path) -> bool:
        named_like_one = path.suffix.lower() in _SCAN_ENDINGS
        try:
            if self.reader.is_scan(path, self.settings):
                return True
            with open_source(path) as source:
                if source.hdf5 is None:
                    return named_like_one
                if not is_result(source.hdf5):
                    self.ignored.append(path)
                return False
        except InputError:
            return named_like_one
