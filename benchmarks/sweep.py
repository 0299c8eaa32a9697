"""The automatic strength against the best `--strength`, and the default's stability over many iterations."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.case import Case
from benchmarks.in_process import load_slices, solve_slices
from benchmarks.peer_solvers import PEERS
from benchmarks.protocols import IMAGES_HELP, CtProtocol, MriProtocol, Protocol, abdomen, simulated_case
from benchmarks.tables import print_table

#: Photons over a factor of 100 change the noise by a factor of 10.
SWEEP: list[Protocol] = [
    *(CtProtocol(180, photons) for photons in (1e4, 1e5, 1e6)),
    *(CtProtocol(views, 1e5) for views in (30, 60, 360, 720)),
    *(MriProtocol(4, noise) for noise in (0.003, 0.01, 0.03)),
    *(MriProtocol(acceleration, 0.01) for acceleration in (2, 3, 6, 8)),
]
CLEAN: list[Protocol] = [CtProtocol(720, 1e9), MriProtocol(1, 0.0005)]
SLICE = 8
LONG_RUN = 300
_STRENGTH_RATIO = 1.2
_MOST_STEPS = 8
Row = dict[str, object]


def best_step(psnr_at: Callable[[int], float]) -> int:
    """Climb from step 0 to the nearest maximum."""
    step = 0
    for direction in (1, -1):
        while abs(step) < _MOST_STEPS and psnr_at(step + direction) > psnr_at(step):
            step += direction
    return step


def strength_row(label: str, case: Case, search: bool = True) -> Row:
    indices = case.middle_slices()
    group = load_slices(case.input, indices)

    @cache
    def psnr_at(step: int) -> float:
        psnr = case.psnr(solve_slices(group, strength=_STRENGTH_RATIO**step)[0], indices)
        return -np.inf if np.isnan(psnr) else psnr

    row: Row = {"Scan": label, "Direct": case.psnr(group.direct, indices), "Automatic": psnr_at(0)}
    if not search:
        return row
    step = best_step(psnr_at)
    return row | {"Best": psnr_at(step), "At strength": _STRENGTH_RATIO**step, "Loss": psnr_at(step) - psnr_at(0)}


def case_row(folder: Path) -> Row:
    return strength_row(folder.name, Case.load(folder))


def simulated_row(images: Path, size: int, protocol: Protocol) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        case = simulated_case(protocol, abdomen(protocol, images, [SLICE], size), Path(folder))
        return strength_row(str(protocol), case, search=protocol not in CLEAN)


def stability_row(folder: Path) -> Row:
    case = Case.load(folder)
    indices = case.middle_slices()
    group = load_slices(case.input, indices)
    usual, (usual_result,) = solve_slices(group)
    long, (long_result,) = solve_slices(group, max_iterations=LONG_RUN, tolerance=0)
    return {
        "Case": folder.name,
        "Default": case.psnr(usual, indices),
        "Iterations": len(usual_result.residuals),
        f"After {LONG_RUN}": case.psnr(long, indices),
        "Change": f"{case.psnr(long, indices) - case.psnr(usual, indices):+.2f}",
        "Last residual": f"{long_result.residuals[-1]:.0e}",
    }


def main() -> None:
    parts = ("cases", "sweep", "clean", "stability")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="folder of cases")
    parser.add_argument("images", type=Path, help=IMAGES_HELP)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--only", default="", metavar="TEXT", help="run the scans with this in their name, such as mri")
    parser.add_argument("--size", type=int, default=256, help="pixels a side of the simulated scans (default: 256)")
    parser.add_argument("--processes", type=int, help="default: one a core")
    arguments = parser.parse_args()
    folders = [arguments.cases / name for name in PEERS if arguments.only.lower() in name]
    sweep, clean = ([item for item in items if arguments.only.lower() in str(item).lower()] for items in (SWEEP, CLEAN))
    simulated = partial(simulated_row, arguments.images, arguments.size)
    tables = {
        "cases": ("Strength on the cases' middle slices, PSNR in dB", case_row, folders),
        "sweep": (f"Strength on simulated scans of {arguments.size} pixels a side, PSNR in dB", simulated, sweep),
        "clean": ("Clean, well-sampled scans, PSNR in dB", simulated, clean),
        "stability": ("With --tolerance 0 on the cases' middle slices, PSNR in dB", stability_row, folders),
    }
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, context, torch.set_num_threads, (1,)) as pool:
        started = [(title, pool.map(row_of, items)) for title, row_of, items in map(tables.get, arguments.parts)]
        for title, rows in started:
            print_table(title, rows)


if __name__ == "__main__":
    main()
