"""What can go wrong in a task, and how far each kind reaches: a slice, a scan or the run."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from traceback import extract_tb

from pipelines.errors import InputError
from pipelines.running.store import SliceStore

#: A worker may die for reasons of its own, so one death does not condemn a task.
MOST_DEATHS = 3


class EndsItsWorker(Exception):
    """Every worker that tried this task died."""


@contextmanager
def attempt(store: SliceStore, label: str, most_deaths: int = MOST_DEATHS) -> Iterator[None]:
    """Raise EndsItsWorker if processes have died inside this block `most_deaths` times in this run.

    Dask's own count also blames the tasks that merely waited on the same worker. A tally on disk,
    removed whenever the block is left alive, blames only the one that ran.
    """
    tally = store.run_folder / f"{label}.attempts"
    with tally.open("ab") as file:
        if file.tell() >= most_deaths:
            raise EndsItsWorker(f"its worker died {file.tell()} times (out of memory, or a crash)")
        file.write(b".")
    try:
        yield
    finally:
        tally.unlink(missing_ok=True)


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_bad_input(error: BaseException) -> bool:
    """HDF5 reports a chunk that it cannot decode as an OSError with no number."""
    return isinstance(error, InputError) or (type(error) is OSError and "read data" in str(error) and not error.errno)


def describe(error: BaseException) -> str:
    """One line for the user. An unforeseen error also says where it was raised, for a bug report."""
    message = " ".join(str(error).split())
    if isinstance(error, InputError | EndsItsWorker):
        return message
    frames = extract_tb(error.__traceback__)
    place = f" ({Path(frames[-1].filename).name}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {message[:500]}{place}"
