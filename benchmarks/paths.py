"""Times each reader, writer, algorithm, denoiser and subcommand, on a small input and on one ten times as large."""

import argparse
import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import get_args

from benchmarks.inputs import write_inputs
from benchmarks.measure import run_recon
from benchmarks.tables import print_table
from pipelines import cli
from pipelines.bench.datasets import simulated
from pipelines.simulation.reference import reference_path
from recon.compatibility import AlgorithmName
from recon.denoisers.catalogue import SHIPPED, WITHOUT_WEIGHTS

#: Stands for an empty folder in a command.
OUT = "{out}"
Command = list[object]


def commands(folder: Path, slices: int, size: int) -> dict[str, Command]:
    inputs = write_inputs(folder, slices, size)
    (ct,), (mri,) = inputs["Data Exchange"], inputs["fastMRI"]
    images, result, direct = reference_path(Path(str(ct))), ["-o", f"{OUT}/out.h5"], ["--algorithm", "direct"]
    outputs = {"HDF5": result[1:], "NIfTI": [f"{OUT}/out.nii.gz"], "DICOM": [f"{OUT}/out", "--format", "dicom"]}
    solve = ["run", mri, *result, "--max-iterations", 20]
    return {
        **{f"reader {name}": ["run", *words, *result, *direct] for name, words in inputs.items()},
        **{f"writer {name}": ["run", ct, *direct, "-o", *words] for name, words in outputs.items()},
        **{
            f"algorithm {name}": [*solve, "--algorithm", name, "--denoiser", "ridge" if name == "gd" else "compact"]
            for name in get_args(AlgorithmName)
        },
        **{
            f"denoiser {name}": [*solve, "--denoiser", name]
            for name in (*SHIPPED, *WITHOUT_WEIGHTS)
            if name not in ("compact", "bm3d")  # the first is timed with the algorithms, the second is an extra
        },
        "command inspect": ["inspect", ct],
        "command simulate": ["simulate", images, *result],
        "command restore": ["restore", images, *result, "--simulate", "--blur-width", 1],
        "command train": ["train", images, "-o", f"{OUT}/weights.safetensors", "--steps", slices],
        "command certify": ["certify", images, "--patches", slices, "--sigma", 0.05],
        "command bench": ["bench", mri, "-o", OUT, *direct, "--worker-counts", 1],
    }


def seconds(command: Command, in_process: bool) -> float:
    with tempfile.TemporaryDirectory() as folder:
        words = [str(word).replace(OUT, folder) for word in command]
        if not in_process:
            return run_recon(*words).wall_seconds
        with redirect_stdout(io.StringIO()) as log, redirect_stderr(log):
            start, status = time.perf_counter(), cli.main(words)
        if status:
            raise RuntimeError(f"recon {' '.join(words)} ended with status {status}:\n{log.getvalue()}")
        return time.perf_counter() - start


def start_up_rows(folder: Path, size: int) -> Iterator[dict[str, object]]:
    scans = [simulated(modality, 1, size, folder) for modality in ("ct", "mri")]
    timed: dict[str, Command] = {
        "`recon --help`": ["--help"],
        "`recon run --help`": ["run", "--help"],
        **{f"One {size} x {size} slice, {scan.name}": ["run", scan.path, "-o", f"{OUT}/out.h5"] for scan in scans},
        "`recon demo`": ["demo", "-o", OUT],
    }
    for name, command in timed.items():
        yield {"Command": name, "Seconds": min(seconds(command, in_process=False) for _ in range(2))}


def path_rows(folder: Path, arguments: argparse.Namespace) -> Iterator[dict[str, object]]:
    small, large = (commands(folder / str(n), n, arguments.size) for n in (arguments.slices, 10 * arguments.slices))
    for name in filter(lambda name: arguments.only in name, small):
        seconds(small[name], in_process=True)  # imports and compiles
        row = {"Path": name, "Python, small": seconds(small[name], True), "Python, large": seconds(large[name], True)}
        if not arguments.python_only:
            row |= {"Command, small": seconds(small[name], False), "Command, large": seconds(large[name], False)}
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=("start-up", "paths"), default=("start-up", "paths"))
    parser.add_argument("--only", default="", metavar="TEXT", help="time the paths with this in their name")
    parser.add_argument("--python-only", action="store_true", help="do not time the paths from the command line")
    parser.add_argument("--slices", type=int, default=2, help="of the small input (default: 2)")
    parser.add_argument("--size", type=int, default=128, help="pixels a side (default: 128)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if "start-up" in arguments.parts:
            print_table("Whole commands", start_up_rows(Path(name), arguments.size))
        if "paths" in arguments.parts:
            sizes = f"{arguments.slices} and {10 * arguments.slices} slices of {arguments.size} pixels a side"
            print_table(f"Seconds for {sizes}", path_rows(Path(name), arguments))


if __name__ == "__main__":
    main()
