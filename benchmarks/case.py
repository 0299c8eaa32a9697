"""A scan with a known answer: a folder that holds `input.h5` and `reference.npz`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Case:
    input: Path
    #: The true volume (slice, row, column), and the part of it that is scored.
    truth: NDArray[Any]
    region: NDArray[np.bool_]
    #: Whether one global factor is fitted first, as MRI has no absolute scale.
    fit_scale: bool

    @classmethod
    def load(cls, folder: Path) -> "Case":
        with np.load(folder / "reference.npz") as stored:
            return cls(folder / "input.h5", stored["volume"], stored["region"], bool(stored["fit_scale"]))

    def middle_slices(self, count: int = 1) -> list[int]:
        first = max(0, (len(self.truth) - count) // 2)
        return list(range(len(self.truth)))[first : first + count]

    def psnr(self, images: NDArray[Any], indices: Sequence[int] | None = None) -> float:
        """In dB against the true volume's peak. `images` holds the slices `indices`, or all."""
        chosen = slice(None) if indices is None else list(indices)
        region = self.region[chosen]
        truth, found = self.truth[chosen][region].astype(float), images[region]
        found = (np.abs(found) if np.iscomplexobj(found) else found).astype(float)
        if self.fit_scale:
            found *= np.vdot(found, truth) / np.vdot(found, found)
        return float(20 * np.log10(self.truth[self.region].max() / np.sqrt(np.mean(np.square(found - truth)))))
