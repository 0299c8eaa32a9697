"""A lock on a file that dies with its process, so that a killed run never blocks the next."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pipelines.errors import InputError
from pipelines.running.failures import is_disk_full

# Some cluster file systems are mounted without locks. Every write is atomic, so a run goes on without one.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path, guarded: Path) -> Iterator[None]:
    """Hold the lock file `path`, making it and its folder if need be. Its holder may delete both."""
    while (descriptor := _try_lock(path, guarded)) is None:
        pass
    try:
        yield
    finally:
        os.close(descriptor)


def _try_lock(path: Path, guarded: Path) -> int | None:
    """None if the last holder deleted the file or its folder while we were taking it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        if is_disk_full(error):
            raise
        if error.errno == errno.ENOENT and error.filename == str(path) and not path.parent.exists():
            return None
        raise InputError.in_file(guarded, f"cannot be written: {error.strerror}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            os.close(descriptor)
            raise InputError.in_file(guarded, "another run is writing this output") from None
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return descriptor
    os.close(descriptor)
    return None
