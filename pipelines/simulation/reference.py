"""The true images that go with a simulated scan, in the layout of a result."""

from pathlib import Path

import h5py
import numpy as np

from pipelines.images.hdf5 import RESULT
from pipelines.images.stack import IMAGE_AXES


def reference_path(scan: Path) -> Path:
    return scan.with_suffix(".reference.h5")


def reference_dataset(
    file: h5py.File, shape: tuple[int, ...], units: str, pixel_spacing: tuple[float, float] | None
) -> h5py.Dataset:
    """An empty (slice, row, column) dataset for the caller to fill."""
    dataset = file.create_dataset(RESULT, shape, np.float32)
    dataset.attrs.update(axes=IMAGE_AXES, units=units)
    if pixel_spacing:
        dataset.attrs["pixel_size_mm"] = pixel_spacing
    return dataset
