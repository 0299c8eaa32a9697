"""Real `dask scheduler` and `dask worker` processes on loopback, which require TLS."""

import json
import os
import subprocess
import sys

from distributed import Client, Security

from tests.pipelines.rigged_scans import ROOT, wait_until


def write_credentials(folder):
    """A new self-signed certificate that serves every role. Returns it and its key."""
    security = Security.temporary()
    folder.mkdir(exist_ok=True)
    (folder / "cert.pem").write_text(security.tls_ca_file)
    (folder / "key.pem").write_text(security.tls_client_key)
    return folder / "cert.pem", folder / "key.pem"


def tls_options(certificate, key):
    return ["--tls-ca-file", str(certificate), "--tls-cert", str(certificate), "--tls-key", str(key)]


class TlsCluster:
    def __init__(self, folder):
        self.folder, self.scheduler_file = folder, folder / "scheduler.json"
        self.certificate, self.key = write_credentials(folder)
        self.scheduler, self.workers, self._processes = None, [], []

    @property
    def options(self):
        """What `recon run` needs to use this cluster."""
        return ["--scheduler", str(self.scheduler_file), *tls_options(self.certificate, self.key)]

    @property
    def address(self):
        return json.loads(self.scheduler_file.read_text())["address"]

    def client(self):
        certificate, key = str(self.certificate), str(self.key)
        security = Security(tls_ca_file=certificate, tls_client_cert=certificate, tls_client_key=key)
        return Client(self.address, security=security, set_as_default=False, timeout=120)

    def start_scheduler(self):
        self.scheduler_file.unlink(missing_ok=True)
        self.scheduler = self._dask("scheduler", "--port", "0")
        wait_until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().endswith("}"))

    def start_worker(self, **environment):
        self.workers.append(self._dask("worker", "--no-nanny", "--nthreads", "1", environment=environment))
        return self.workers[-1]

    def ensure_running(self):
        if self.scheduler is None or self.scheduler.poll() is not None:
            self.stop()
            self.start_scheduler()
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        if not self.workers:
            # An inherited thread count wins over Dask's own.
            self.start_worker(OMP_NUM_THREADS="8", MKL_NUM_THREADS="8", OPENBLAS_NUM_THREADS="8", NUMBA_NUM_THREADS="8")

    def start(self, command, **options):
        """A process that ends with the cluster at the latest."""
        self._processes.append(subprocess.Popen(command, cwd=ROOT, text=True, **options))
        return self._processes[-1]

    def stop(self):
        for process in self._processes:
            kill(process)

    def _dask(self, role, *options, environment=None):
        loopback = ["--protocol", "tls", "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        shared = ["--scheduler-file", str(self.scheduler_file), *tls_options(self.certificate, self.key), *loopback]
        variables = {"DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True", "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        with (self.folder / f"{role}.log").open("a") as log:
            command = [sys.executable, "-m", "dask", role, *shared, *options]
            return self.start(command, env=os.environ | variables | (environment or {}), stdout=log, stderr=log)


def kill(process):
    process.kill()
    process.wait()
