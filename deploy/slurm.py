"""Run a `recon` command on workers that Slurm provides, over TLS with certificates made for this run.

python deploy/slurm.py --jobs 20 --cores 8 --partition short -- run scans/ -o results/
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

# Dask's status pages are plain HTTP, so they stay on each node's loopback.
STATUS_ADDRESS = "127.0.0.1:0"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1, help="Slurm jobs to submit (default: 1)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--cores", type=int, default=1, help="workers in each job, on one core each (default: 1)")
    size.add_argument("--gpu", action="store_true", help="give each job one GPU and one worker")
    parser.add_argument("--memory", type=float, default=4, help="GB for each worker (default: 4)")
    parser.add_argument("--walltime", default="12:00:00", help="of each job (default: 12:00:00)")
    parser.add_argument("--queue-timeout", default="12h", help="longest wait for the first worker (default: 12h)")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="network interface that the nodes share, such as ib0")
    parser.add_argument("--folder", type=Path, default=Path("slurm-logs"), help="for logs and keys; nodes must see it")
    parser.add_argument("command", nargs="+", help="after --, the arguments of recon")
    return parser.parse_args()


def start_cluster(arguments: argparse.Namespace) -> SLURMCluster:
    return SLURMCluster(
        n_workers=arguments.jobs * arguments.cores,
        cores=arguments.cores,
        processes=arguments.cores,
        memory=f"{arguments.memory * arguments.cores}GB",
        walltime=arguments.walltime,
        queue=arguments.partition,
        account=arguments.account,
        interface=arguments.interface,
        job_name="pnp-recon",
        job_extra_directives=["--gres=gpu:1"] if arguments.gpu else [],
        log_directory=str(arguments.folder),
        security=Security(),
        scheduler_options={"dashboard": False, "dashboard_address": STATUS_ADDRESS},
        worker_extra_args=["--no-dashboard", "--dashboard-address", STATUS_ADDRESS],
    )


def main() -> int:
    arguments = parse_arguments()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    # Unwinding cancels the jobs and removes the keys.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="keys-", dir=arguments.folder.resolve()) as private:
        keys = Path(private) / "tls"
        subprocess.run([Path(__file__).with_name("certificates.sh"), keys], check=True)
        os.environ["DASK_CONFIG"] = str(keys / "dask.yaml")
        dask.config.refresh(paths=[*dask.config.paths, os.environ["DASK_CONFIG"]])
        with start_cluster(arguments) as cluster:
            print(f"Waiting for Slurm to start a worker. Logs go to {arguments.folder}.", file=sys.stderr)
            try:
                cluster.wait_for_workers(1, timeout=arguments.queue_timeout)
            except TimeoutError:
                sys.exit(f"No worker joined within {arguments.queue_timeout}: see squeue and {arguments.folder}.")
            recon = [sys.executable, "-m", "pipelines", *arguments.command]
            return subprocess.run([*recon, "--scheduler", cluster.scheduler_address]).returncode


if __name__ == "__main__":
    sys.exit(main())
