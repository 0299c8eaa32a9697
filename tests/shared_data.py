"""Public scans that lie beside the checkout. Tests that need them skip where they are absent."""

from pathlib import Path

import pytest

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def shared_file(name):
    if not (DATA / name).exists():
        pytest.skip(f"public test data not found: ../shared/data/{name}")
    return DATA / name
