"""How a run scales: with workers, with the size of a batch, and how many workers one scheduler could feed."""

import argparse
import json
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.measure import Usage, run_recon
from benchmarks.tables import print_table
from pipelines.bench.datasets import simulated
from pipelines.cluster.connecting import dask_pool
from pipelines.cluster.spawner import Spawner
from pipelines.settings import Settings

SLICES_A_FILE = 20


@dataclass(frozen=True)
class BatchCost:
    slices: int
    usage: Usage
    #: The workers' seconds in each stage, and the largest worker's memory, from the reports.
    stages: dict[str, float]
    worker_mb: float

    def figures(self) -> dict[str, float]:
        return {
            "Whole command, ms a slice": 1000 * self.usage.wall_seconds / self.slices,
            "Workers, ms a slice": 1000 * sum(self.stages.values()) / self.slices,
            "Client and scheduler, MB": self.usage.first_process_peak_mb,
            "Largest worker, MB": self.worker_mb,
        }


def two_workers_row(modality: str, slices: int, size: int, folder: Path) -> dict[str, object]:
    scan = simulated(modality, slices, size, folder)
    whole, working = {}, {}
    for workers in (2, 1):  # the first run fills the caches, so any error is against us
        output = folder / f"{modality}-{workers}.h5"
        whole[workers] = run_recon("run", scan.path, "-o", output, "--workers", workers).wall_seconds
        working[workers] = json.loads(output.with_suffix(".report.json").read_text())["seconds"]["wall"]
    return {
        "Scan": f"{scan.name}, {slices} x {size} x {size}",
        "One worker, slices/s": slices / working[1],
        "Two": slices / working[2],
        "Ratio": working[1] / working[2],
        "Ratio, with start-up": whole[1] / whole[2],
    }


def batch_cost(scan: Path, slices: int, folder: Path) -> BatchCost:
    inputs, output = folder / f"scans-{slices}", folder / f"results-{slices}"
    inputs.mkdir()
    for number in range(slices // SLICES_A_FILE):
        shutil.copy(scan, inputs / f"{number}.h5")
    usage = run_recon("run", inputs, "-o", output, "--workers", 2, "--max-iterations", 4)
    reports = [json.loads(path.read_text()) for path in output.rglob("*.report.json")]
    stages = {stage: sum(report["seconds"][stage] for report in reports) for stage in reports[0]["seconds"]}
    del stages["wall"]
    peak = max(worker["peak_memory_bytes"] for report in reports for worker in report["workers"].values())
    return BatchCost(slices, usage, stages, peak / 1e6)


def print_batches(small: BatchCost, large: BatchCost) -> None:
    print_table(
        f"Batches of small slices, {SLICES_A_FILE} a file, on two workers",
        (
            {
                "": name,
                f"{small.slices} slices": before,
                f"{large.slices}": after,
                "Growth": f"{after / before - 1:+.0%}",
            }
            for (name, before), after in zip(small.figures().items(), large.figures().values(), strict=True)
        ),
    )
    # The difference between the two batches leaves out what it costs to start.
    extra = large.slices - small.slices
    central = (large.usage.first_process_cpu_seconds - small.usage.first_process_cpu_seconds) / extra
    storing, writing = ((large.stages[stage] - small.stages[stage]) / extra for stage in ("store", "write"))
    row = {
        "Client and scheduler, CPU ms": 1000 * central,
        "Storing, worker ms": 1000 * storing,
        "Writing volume and reports, worker ms": 1000 * writing,
        "Projected workers at 1 s a task": round(1 / central),
    }
    print_table("Cost of one more slice, each a task of its own", [row])


def bundled_row(at_once: int, rounds: int = 4) -> dict[str, object]:
    """With many workers, tasks are sent and gathered many at a time. Empty tasks show that cost alone."""
    with Spawner() as spawner:
        spawner.preload([])
        with dask_pool(spawner, Settings(workers=1), None, None, 0, print) as pool:
            started = time.process_time()
            for _ in range(rounds):
                for number in range(at_once):
                    pool.submit(partial(abs, number), "slices", number)
                for _ in range(at_once):
                    pool.next_finished()
            cost = (time.process_time() - started) / (rounds * at_once)
    return {"Tasks at once": at_once, "Client and scheduler, CPU ms": 1000 * cost, "Projected workers": round(1 / cost)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=("workers", "batches"), default=("workers", "batches"))
    parser.add_argument("--slices", type=int, default=64, help="of the scan for one and two workers (default: 64)")
    parser.add_argument("--size", type=int, default=320, help="its pixels a side (default: 320)")
    parser.add_argument("--batch", type=int, default=200, help="slices in the smaller batch (default: 200)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if "workers" in arguments.parts:
            rows = (two_workers_row(kind, arguments.slices, arguments.size, Path(name)) for kind in ("ct", "mri"))
            print_table("Two one-thread workers against one", rows)
    with tempfile.TemporaryDirectory() as name:
        if "batches" in arguments.parts:
            scan = simulated("mri", SLICES_A_FILE, 48, Path(name)).path
            print_batches(*(batch_cost(scan, arguments.batch * factor, Path(name)) for factor in (1, 10)))
            print_table("Cost of a task on a busy cluster", map(bundled_row, (100, 500)))


if __name__ == "__main__":
    main()
