"""The program behind `Spawner`: import once, fork the Dask workers, and keep them alive."""

import asyncio
import gc
import logging
import multiprocessing
import os
import sys
import time
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from pipelines.cluster.process import tune_memory
from pipelines.cluster.spawner import LEAN_DASK


def assign_gpus(gpus: int, inherited: str | None, workers: int | None) -> list[str]:
    """Each worker's CUDA_VISIBLE_DEVICES: one of the `gpus` devices that the inherited value allows."""
    allowed = [name.strip() for name in inherited.split(",")][:gpus] if inherited else list(map(str, range(gpus)))
    return [allowed[number % len(allowed)] for number in range(workers or len(allowed))]


def serve(client: Connection) -> None:
    tune_memory()
    gc.disable()
    import torch

    import_module("pipelines.cluster.worker")
    for module in client.recv():
        import_module(module)
    gc.freeze()  # a collection in a worker would copy every page that it shares
    gc.enable()
    address, security, cpu_workers, gpu_workers, device = client.recv()
    gpus = 0 if device == "cpu" else torch.cuda.device_count()  # which does not start CUDA, so forking stays safe
    devices = assign_gpus(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"), gpu_workers) if gpus else [""] * cpu_workers

    def start(number: int) -> BaseProcess:
        arguments = (client, address, security, f"local-{number}", devices[number])
        process = multiprocessing.get_context("fork").Process(target=_work, args=arguments)
        process.start()
        return process

    workers = [start(number) for number in range(len(devices))]
    try:
        client.send(len(workers))
        while client not in wait([client, *(worker.sentinel for worker in workers)]):
            time.sleep(0.1)  # the scheduler must free the name, and a worker that cannot start must not spin
            workers = [worker if worker.is_alive() else start(number) for number, worker in enumerate(workers)]
    finally:
        for worker in workers:
            worker.kill()
        for worker in workers:
            worker.join()


def _work(client: Connection, address: str, security: Any, name: str, gpu: str) -> None:
    import dask
    from distributed import Worker

    client.close()
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    dask.config.set(LEAN_DASK)

    async def run() -> None:
        # No memory limit: Dask could not spill a solver's arrays, and would pause the worker for good.
        options = {"nthreads": 1, "memory_limit": 0, "host": "127.0.0.1", "death_timeout": 30, "data": {}}
        async with Worker(address, name=name, security=security, **options) as worker:  # type: ignore[arg-type]
            await worker.finished()

    with suppress(Exception):  # its successor will try again
        asyncio.run(run())
    os._exit(0)  # without waiting for a task that is still running


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        serve(Connection(int(sys.argv[1])))
    os._exit(0)  # unloading torch takes a third of a second
