"""A measured spiral scan with one interleave in three, against tuned `bart pics`: quality and time for a slice."""

import argparse
import os
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import sigpy
import torch
from numpy.typing import NDArray
from scipy import ndimage
from scipy.io import loadmat

from benchmarks.case import Case
from benchmarks.in_process import load_slices, solve_slices
from benchmarks.measure import ONE_THREAD
from benchmarks.tables import print_table
from pipelines.cluster.process import tune_memory

SIZE, EVERY = 260, 3
#: The phantom is wider than the image, so BART solves on a larger grid. Its maps come from the first samples.
BART_SIZE, BART_CENTRAL_SAMPLES = 360, 109
BART_MAPS = (
    f"extract 1 0 {BART_CENTRAL_SAMPLES} trajectory central_trajectory",
    f"extract 1 0 {BART_CENTRAL_SAMPLES} kspace central_kspace",
    "nlinv -i 12 -N -t central_trajectory central_kspace rough coarse",
    "fft -u 3 coarse spectrum",
    f"resize -c 0 {2 * BART_SIZE} 1 {2 * BART_SIZE} spectrum padded",
    "fft -u -i 3 padded fine",
    f"resize -c 0 {BART_SIZE} 1 {BART_SIZE} fine cut",
    "normalize 8 cut maps",
)
#: Of wavelet weights from 0.0005 to 0.013, with and without density weights, these score best against the full scan.
BART_PICS = "pics -S -e -i50 -R W:3:0:0.013 -p weights -t trajectory kspace maps image"


def make_case(scan: dict[str, Any], folder: Path) -> Case:
    """The reference is the full scan, gridded by SigPy with the weights that come with it."""
    points = np.stack([scan["k"].real, scan["k"].imag], axis=-1)
    kspace = scan["data"].transpose(2, 0, 1).astype(np.complex64)
    images = sigpy.nufft_adjoint(kspace * scan["w"], points * SIZE, (len(kspace), SIZE, SIZE), oversamp=2, width=6)
    truth = np.linalg.norm(images, axis=0)
    region = ndimage.binary_fill_holes(ndimage.gaussian_filter(truth, 2) > 0.1 * np.percentile(truth, 99))
    with h5py.File(folder / "input.h5", "w") as file:
        file["kspace"], file["trajectory"] = kspace[None, ..., ::EVERY], points[:, ::EVERY]
        file.attrs["image_size"] = SIZE
    return Case(folder / "input.h5", truth[None], region[None], fit_scale=True)


def run_bart(scan: dict[str, Any], folder: Path) -> tuple[NDArray[Any], float, float]:
    """The image, and the CPU seconds for the maps and for `pics`."""
    points = scan["k"][:, ::EVERY] * BART_SIZE
    arrays = {
        "trajectory": np.stack([points.real, points.imag, 0 * points.real]),
        "kspace": scan["data"][None, :, ::EVERY],
        "weights": np.sqrt(scan["w"][None, :, ::EVERY]),
    }
    for name, array in arrays.items():
        (folder / f"{name}.hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
        array.astype(np.complex64).ravel("F").tofile(folder / f"{name}.cfl")
    seconds = [sum(_bart(command, folder) for command in commands) for commands in (BART_MAPS, [BART_PICS])]
    kept = slice((BART_SIZE - SIZE) // 2, (BART_SIZE + SIZE) // 2)
    image = np.fromfile(folder / "image.cfl", np.complex64).reshape(BART_SIZE, BART_SIZE).T[kept, kept]
    return image[None], seconds[0], seconds[1]


def _bart(command: str, folder: Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(["bart", *command.split()], cwd=folder, env=os.environ | ONE_THREAD, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path, help="spiral_8coil.mat")
    scan = loadmat(parser.parse_args().scan)
    torch.set_num_threads(1)
    tune_memory()  # as a run does
    with tempfile.TemporaryDirectory() as folder:
        case = make_case(scan, Path(folder))
        start = time.process_time()
        group = load_slices(case.input)
        loaded = time.process_time()
        ours = (solve_slices(group)[0], loaded - start, time.process_time() - loaded)
        methods = {"gridding": (group.direct, 0.0, 0.0), "recon": ours, "tuned BART": run_bart(scan, Path(folder))}
    print_table(
        "Spiral, one interleave in three (CPU seconds, one thread)",
        (
            {"Method": name, "PSNR": case.psnr(image), "Preparation and maps": maps, "Solver": solver}
            for name, (image, maps, solver) in methods.items()
        ),
    )


if __name__ == "__main__":
    main()
