"""K-space stored as an HDF5 array, as fastMRI and the plain layout do."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pipelines.errors import InputError


def complex_dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset:
    """A dataset of complex numbers, as h5py or MATLAB stores them."""
    dataset = file[name]
    if not isinstance(dataset, h5py.Dataset):
        raise InputError.in_file(path, f"'{name}' is a group, not an array")
    if dataset.dtype.kind != "c" and dataset.dtype.names != ("real", "imag"):
        raise InputError.in_file(path, f"'{name}' must hold complex numbers, not {dataset.dtype}")
    return dataset


def as_complex(values: NDArray[Any]) -> NDArray[np.complex64]:
    return (values["real"] + 1j * values["imag"] if values.dtype.names else values).astype(np.complex64, copy=False)
