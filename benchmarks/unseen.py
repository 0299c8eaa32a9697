"""The lead over BART and svmbir on other anatomy and protocols. The peers are tuned anew against each truth."""

import argparse
import tempfile
from functools import cache, partial
from itertools import product
from pathlib import Path

import h5py
import torch

from benchmarks.case import Case
from benchmarks.in_process import load_slices, solve_slices
from benchmarks.peer_solvers import TIGHT_MAPS, Bart, Svmbir
from benchmarks.protocols import CtProtocol, MriProtocol, Protocol, simulated_case
from benchmarks.sweep import best_step
from benchmarks.tables import print_table
from pipelines.images import read_images

CT = [CtProtocol(48, 1e6), CtProtocol(90, 1e5), CtProtocol(240, 1e4)]
MRI = [MriProtocol(3, 0.03, coils=8), MriProtocol(4, 0.01, coils=12), MriProtocol(6, 0.005, coils=16)]


def bart_at(map_sets: int, calibration: str, step: int) -> Bart:
    return Bart(map_sets, 0.003 * 2**step, calibration)


def svmbir_at(sharpness: float, step: int) -> Svmbir:
    return Svmbir(40 + 3 * step, sharpness)


def tuned_peer(case: Case, work: Path) -> tuple[float, str]:
    """The best PSNR and its settings. The prior's weight is climbed under each choice of the other settings."""
    ladders = (
        [partial(bart_at, *choice) for choice in product((1, 2), ("", TIGHT_MAPS))]
        if case.fit_scale
        else [partial(svmbir_at, sharpness) for sharpness in (0, -2)]
    )

    @cache
    def psnr(solver: Bart | Svmbir) -> float:
        with h5py.File(case.input) as file:
            return case.psnr(solver.reconstruct(file, work / "svmbir", warm_up=False))

    best = max((at(best_step(lambda step, at=at: psnr(at(step)))) for at in ladders), key=psnr)
    return psnr(best), repr(best)


def lead_row(path: Path, protocol: Protocol) -> dict[str, object]:
    stack = read_images(path)
    middle, (pixel_mm, _) = stack.read(stack.info.slice_count // 2), stack.info.geometry.pixel_spacing or (1, 1)
    with tempfile.TemporaryDirectory() as folder:
        case = simulated_case(protocol, protocol.anatomy(middle[None], pixel_mm, max(middle.shape)), Path(folder))
        ours = case.psnr(solve_slices(load_slices(case.input))[0])
        theirs, settings = tuned_peer(case, Path(folder))
    return {
        "Image": path.name,
        "Scan": protocol,
        "PSNR, dB": ours,
        "Peer's": theirs,
        "Lead": f"{ours - theirs:+.2f}",
        "Peer's settings": settings,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", type=Path, nargs="+", default=[], help="DICOM or NIfTI volumes in HU")
    parser.add_argument("--mri", type=Path, nargs="+", default=[], help="DICOM or NIfTI volumes of magnitudes")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    scans = [*product(arguments.ct, CT), *product(arguments.mri, MRI)]
    print_table("Scans simulated from each volume's middle slice", (lead_row(*scan) for scan in scans))


if __name__ == "__main__":
    main()
