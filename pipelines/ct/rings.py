"""Rings, which are stripes in the sinogram: bins that read high or low in every view.

A round object on the axis makes stripes too, but in mirrored pairs, which a detector's faults do not.
Only bins with an unpaired stripe are corrected, by algotom's sorting method (Vo, Atwood and Drakopoulos 2018).
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from operators.ct.geometry import Geometry
from pipelines.ct.angles import scanned_degrees
from pipelines.ct.counts import running_median
from pipelines.ct.data import Sinograms
from pipelines.settings.ct import RingRemoval

_BLOCKS = 16
_WIDTH = 9
#: Stripes below this share of the largest line integral do not show in the image.
_FAINTEST = 1e-3
#: Over a smaller range the object's own features stay in one bin.
_LEAST_DEGREES = 120
#: With stripes in this share of the bins, the whole detector is uneven.
_WIDESPREAD = 0.15


def remove_rings(sinograms: Sinograms, geometry: Geometry, mode: RingRemoval) -> tuple[Sinograms, list[int]]:
    """The corrected sinograms, and for each slice the number of bins that were corrected."""
    lines = sinograms.line_integrals
    counts = [0] * len(lines)
    can_tell = geometry.views >= _BLOCKS and scanned_degrees(geometry.angles) >= _LEAST_DEGREES
    if mode == "off" or (mode == "auto" and not can_tell):
        return sinograms, counts
    for number, sinogram in enumerate(sinograms.line_integrals):
        striped = np.ones(geometry.bins, bool) if mode == "on" else _striped_bins(sinogram, geometry)
        if striped.any():
            lines = lines if any(counts) else lines.copy()
            lines[number][:, striped] = _without_stripes(sinogram, mode)[:, striped]
            counts[number] = int(striped.sum())
    return replace(sinograms, line_integrals=lines), counts


def _without_stripes(sinogram: NDArray[np.float32], mode: RingRemoval) -> NDArray[np.float32]:
    from algotom.prep.removal import remove_stripe_based_sorting

    trend = _trend(sinogram.mean(0))
    return remove_stripe_based_sorting(sinogram - trend, size=21 if mode == "on" else _WIDTH) + trend


def _trend(profiles: NDArray[np.float32]) -> NDArray[np.float32]:
    """The slopes of a profile without its stripes. On a slope, a median would not see a faint stripe."""
    return running_median(np.diff(profiles, prepend=profiles[..., :1]), _WIDTH).cumsum(-1)


def _striped_bins(sinogram: NDArray[np.float32], geometry: Geometry) -> NDArray[np.bool_]:
    blocks = np.stack([sinogram[views].mean(0) for views in np.array_split(np.argsort(geometry.angles), _BLOCKS)])
    level = blocks - _trend(blocks)
    low, stripes, high = np.quantile(level - running_median(level, _WIDTH), [0.2, 0.5, 0.8], axis=0)
    size, scatter = np.abs(stripes), high - low
    is_steady = size > np.maximum(scatter, running_median(scatter, _WIDTH))
    is_clear = is_steady & (size > _FAINTEST * np.abs(blocks).max())

    bins = np.arange(geometry.bins)
    mirror = geometry.bins - 1 + 2 * geometry.axis_offset - bins
    nearby = sliding_window_view(np.pad(size, 2), 5).max(1)
    # Where the mirror image is off the detector, nothing says that a stripe is not the object's.
    opposite = np.interp(mirror, bins, nearby, left=np.inf, right=np.inf)
    unpaired = is_clear & (size > 2 * scatter) & (size > 4 * opposite)
    if is_clear.mean() < _WIDESPREAD or _is_symmetric(stripes, mirror):
        return unpaired
    is_object = (size > 4 * np.quantile(size, 0.75)) & (size < 2 * opposite)
    return np.convolve(is_object, np.ones(3), "same") == 0


def _is_symmetric(stripes: NDArray[np.float64], mirror: NDArray[np.float64]) -> bool:
    bins = np.arange(len(stripes))
    shared = (mirror >= 0) & (mirror <= bins[-1])
    own, mirrored = np.sign(stripes[shared]), np.sign(np.interp(mirror[shared], bins, stripes))
    return bool(own @ mirrored > 0.4 * np.abs(own * mirrored).sum())
