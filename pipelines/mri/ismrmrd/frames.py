"""Sorting lines into frames: 2D images or 3D slabs, one for each combination of counters."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipelines.errors import InputError
from pipelines.mri.ismrmrd.records import Heads, Numbers

#: Output axes, outermost first, and their counters. Segments are merged, and so are averages as a rule.
_AXES = {
    "encoding": "encoding_space_ref",
    "repetition": "repetition",
    "average": "average",
    "set": "set",
    "cardiac_phase": "phase",
    "contrast": "contrast",
    "slice": "slice",
}


@dataclass(frozen=True)
class Frames:
    #: For each axis, the values that its counter takes. The last axis is the slice; the others have several values.
    values: dict[str, NDArray[Any]]
    #: The imaging lines of each frame, in C order.
    lines: list[Numbers]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.values.values())

    def of(self, heads: Heads) -> Numbers:
        """The frame that each line's counters name, or -1."""
        return _frame_numbers(self.values, heads)


def sort_into_frames(path: Path, heads: Heads, imaging: Numbers, keep_averages: bool) -> Frames:
    lines = heads[imaging]
    values = {axis: np.unique(_counter(lines, axis)) for axis in _AXES if keep_averages or axis != "average"}
    values = {axis: taken for axis, taken in values.items() if len(taken) > 1 or axis == "slice"}
    shape = tuple(len(taken) for taken in values.values())
    grouped = group_by(_frame_numbers(values, lines), imaging)
    if len(grouped) < prod(shape):
        missing = np.unravel_index(next(n for n in range(prod(shape)) if n not in grouped), shape)
        name = ", ".join(f"{axis} {taken[at]}" for (axis, taken), at in zip(values.items(), missing, strict=True))
        raise InputError.in_file(path, f"the scan is incomplete: it has no lines for {name}")
    return Frames(values, list(grouped.values()))


def group_by(keys: NDArray[Any], numbers: Numbers) -> dict[int, Numbers]:
    """`numbers` by their keys, which rise."""
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(numbers[order], starts)[1:], strict=True))


def _counter(heads: Heads, axis: str) -> NDArray[Any]:
    return (heads if axis == "encoding" else heads["idx"])[_AXES[axis]]


def _frame_numbers(values: dict[str, NDArray[Any]], heads: Heads) -> Numbers:
    number, known = np.zeros(len(heads), np.intp), np.ones(len(heads), bool)
    for axis, taken in values.items():
        number = number * len(taken) + np.searchsorted(taken, _counter(heads, axis))
        known &= np.isin(_counter(heads, axis), taken)
    return np.where(known, number, -1)
