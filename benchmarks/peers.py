"""The whole `recon run` command against tuned svmbir and BART: quality, time and memory."""

import argparse
import tempfile
from pathlib import Path

import h5py
from dask.system import CPU_COUNT

from benchmarks.case import Case
from benchmarks.measure import run_recon
from benchmarks.peer_runs import run_peer
from benchmarks.peer_solvers import PEERS
from benchmarks.tables import print_table


def compare(folder: Path, work: Path, retime: bool) -> dict[str, object]:
    case = Case.load(folder)
    peer_volume, peer = run_peer(folder.name, case.input, work, again=retime)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        # The first run compiles into this empty cache, and the others find it filled.
        cache = {"NUMBA_CACHE_DIR": f"{scratch}/numba"}
        cold, *later = (
            run_recon("run", case.input, "-o", f"{scratch}/{run}.h5", environment=cache) for run in range(3)
        )
        with h5py.File(f"{scratch}/0.h5") as result:
            psnr = case.psnr(result["reconstruction"][:])
    warm = min(later, key=lambda usage: usage.wall_seconds)
    peer_psnr, peer_seconds = case.psnr(peer_volume), peer.cpu_seconds / CPU_COUNT
    return {
        "Case": folder.name,
        "Peer": type(PEERS[folder.name]).__name__.lower(),
        "PSNR, dB": psnr,
        "Peer's": peer_psnr,
        "Lead": f"{psnr - peer_psnr:+.2f}",
        "Time, s": warm.wall_seconds,
        "Peer's time": peer_seconds,
        "Speed-up": peer_seconds / warm.wall_seconds,
        "First run, s": cold.wall_seconds,
        "CPU, s": warm.cpu_seconds,
        "Peer's CPU": peer.cpu_seconds,
        "Largest process, MB": round(max(usage.peak_mb for usage in (cold, *later))),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, help="folder of cases")
    parser.add_argument("work", type=Path, help="folder that keeps the peers' images and times between runs")
    parser.add_argument("--only", nargs="+", choices=PEERS, default=list(PEERS), metavar="CASE")
    parser.add_argument("--retime", action="store_true", help="run the peers even if their results are kept")
    arguments = parser.parse_args()
    print_table(
        f"Default settings against tuned peers. A peer's time is its one-thread CPU time over {CPU_COUNT} cores",
        (compare(arguments.cases / name, arguments.work, arguments.retime) for name in arguments.only),
    )


if __name__ == "__main__":
    main()
