"""The product's own steps on a few slices, in this process: no cluster and no output files."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from pipelines.readers import open_scan
from pipelines.scan import SliceGroup, as_output
from pipelines.settings import Settings
from pipelines.solving import solve_group
from recon.result import SliceResult

CPU = torch.device("cpu")


def load_slices(path: Path, indices: Sequence[int] | None = None, **settings: Any) -> SliceGroup:
    """Open and calibrate a scan, and build the problem of the slices `indices`, or of all."""
    scan = open_scan(path, Settings(**settings))
    with tempfile.TemporaryDirectory() as scratch:
        for task in scan.staging(Path(scratch)):
            task()
        return scan.calibrated(Path(scratch)).load(indices or range(scan.info.slice_count), CPU)


def solve_slices(group: SliceGroup, **settings: Any) -> tuple[NDArray[np.float32], list[SliceResult]]:
    """The images as `recon run` would store them, with NaN for a slice that diverged, and the results."""
    results = solve_group(group.problem, Settings(**settings), CPU)
    images = [
        np.full(group.direct.shape[1:], np.nan) if result.image is None else group.finish(position, result.image)
        for position, result in enumerate(results)
    ]
    return as_output(np.stack(images)), results
