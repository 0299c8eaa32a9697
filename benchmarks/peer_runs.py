"""Runs a peer once for each input, and keeps its image and time in a work folder."""

import hashlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.measure import ONE_THREAD, Usage, run_command
from benchmarks.peer_solvers import PEERS


def run_peer(case: str, scan: Path, work: Path, again: bool = False) -> tuple[NDArray[Any], Usage]:
    """The volume that the peer tuned for `case` makes of `scan`, and its cost on one thread with warm caches."""
    with scan.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.sha256(repr(PEERS[case]).encode()))
    volume = work / "peers" / f"{case}-{digest.hexdigest()[:16]}.npy"
    usage = volume.with_suffix(".json")
    if again or not usage.exists():
        volume.parent.mkdir(parents=True, exist_ok=True)
        command = (sys.executable, "-m", "benchmarks.peer_solvers", case, scan, volume)
        run_command(*command, "--warm-up", environment=ONE_THREAD)
        usage.write_text(json.dumps(asdict(run_command(*command, environment=ONE_THREAD))))
    return np.load(volume), Usage(**json.loads(usage.read_text()))
