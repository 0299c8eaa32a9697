"""CSV tables that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from pathlib import Path

from pipelines.atomic import atomic_file


def write_csv(rows: Iterable[Iterable[object]], path: Path) -> None:
    with atomic_file(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        csv.writer(file).writerows(map(_cell, row) for row in rows)


def printable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()


def _cell(value: object) -> object:
    """A spreadsheet would take a name such as =A1.h5 for a formula."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return f"{value:.6g}" if isinstance(value, float) else value
