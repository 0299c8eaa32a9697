"""Acquisition records: their headers in bulk, and the samples of chosen ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from ismrmrd import constants
from numpy.typing import NDArray

from pipelines.errors import InputError
from pipelines.limits import check_limit
from pipelines.mri.header import Header
from pipelines.readers.hdf5 import open_hdf5, text
from pipelines.readers.source import open_source

#: A structured array of acquisition headers, with the fields of `_HEAD`.
Heads = NDArray[Any]
Numbers = NDArray[np.intp]


def _bits(*flags: int) -> np.uint64:
    return np.uint64(sum(1 << (flag - 1) for flag in flags))


NOISE = _bits(constants.ACQ_IS_NOISE_MEASUREMENT)
CALIBRATION = _bits(constants.ACQ_IS_PARALLEL_CALIBRATION)
CALIBRATION_AND_IMAGING = _bits(constants.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
REVERSED = _bits(constants.ACQ_IS_REVERSE)
PHASE_CORRECTION = _bits(constants.ACQ_IS_PHASECORR_DATA)
COMPRESSED = _bits(*range(constants.ACQ_COMPRESSION1, constants.ACQ_COMPRESSION4 + 1))
NOT_OF_THE_IMAGE = _bits(
    constants.ACQ_IS_NOISE_MEASUREMENT,
    constants.ACQ_IS_NAVIGATION_DATA,
    constants.ACQ_IS_PHASECORR_DATA,
    constants.ACQ_IS_HPFEEDBACK_DATA,
    constants.ACQ_IS_DUMMYSCAN_DATA,
    constants.ACQ_IS_RTFEEDBACK_DATA,
    constants.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    constants.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    constants.ACQ_IS_PHASE_STABILIZATION,
)

LINE, PARTITION = "kspace_encode_step_1", "kspace_encode_step_2"
_COUNTERS = (LINE, PARTITION, "average", "slice", "contrast", "phase", "repetition", "set")
_COUNTS = ("number_of_samples", "active_channels", "discard_pre", "discard_post", "center_sample")
_HEAD = np.dtype(
    [
        ("flags", "u8"),
        *((name, "u2") for name in (*_COUNTS, "encoding_space_ref", "trajectory_dimensions")),
        ("sample_time_us", "f4"),
        *((name, "f4", 3) for name in ("position", "read_dir", "phase_dir", "slice_dir")),
        ("idx", [(name, "u2") for name in _COUNTERS]),
    ]
)
_BATCH = 256  # records a read: bounds the memory that HDF5 spends on one


def flagged(heads: Heads, bits: np.uint64) -> NDArray[np.bool_]:
    return heads["flags"] & bits != 0


def tables_of(path: Path) -> list["Table"]:
    """The groups of a file that hold a header and acquisitions."""
    with open_source(path) as source:
        groups = [(name, source.hdf5.get(name)) for name in source.hdf5] if source.hdf5 else []
        return [Table(path, name) for name, group in groups if _is_scan(group)]


def _is_scan(group: Any) -> bool:
    data = group.get("data") if isinstance(group, h5py.Group) and "xml" in group else None
    return isinstance(data, h5py.Dataset) and data.ndim == 1 and {"head", "data"} <= set(data.dtype.names or ())


@dataclass(frozen=True)
class Readout:
    """One acquisition, without the samples that its header says to discard."""

    head: np.void
    samples: NDArray[np.complex64]  # (coil, sample)
    trajectory: NDArray[np.float32]  # (sample, dimension)


@dataclass(frozen=True)
class Table:
    """The acquisitions of one group of a file."""

    path: Path
    group: str

    def header(self) -> Header:
        with open_hdf5(self.path) as file:
            return Header(self.path, text(file[self.group]["xml"]))

    def heads(self) -> Heads:
        with open_hdf5(self.path) as file:
            dataset = file[self.group]["data"]
            check_limit(self.path, "acquisitions", len(dataset))
            view = dataset.astype(np.dtype([("head", _HEAD)]))
            batches = [view[start : start + _BATCH]["head"] for start in range(0, len(dataset), _BATCH)]
        return np.concatenate([np.empty(0, _HEAD), *batches])

    def read(self, numbers: Numbers) -> Iterator[Readout]:
        """These records alone, in the file's order."""
        numbers = np.sort(numbers)
        with open_hdf5(self.path) as file:
            dataset = file[self.group]["data"]
            for start in range(0, len(numbers), _BATCH):
                batch = numbers[start : start + _BATCH]
                yield from map(self._readout, batch, dataset[batch])

    def _readout(self, number: int, record: np.void) -> Readout:
        head = record["head"]
        length, coils, before, after, _ = (int(head[name]) for name in _COUNTS)
        dimensions = int(head["trajectory_dimensions"])
        if record["data"].size != 2 * coils * length or record["traj"].size != dimensions * length:
            cause = f"acquisition {number} does not hold the {coils} x {length} samples that its header states"
            raise InputError.in_file(self.path, cause)
        kept = slice(before, max(length - after, 0))
        samples = record["data"].astype(np.float32, copy=False).view(np.complex64).reshape(coils, length)
        return Readout(head, samples[:, kept], record["traj"].reshape(length, dimensions)[kept])
