"""The summary of a batch: one row for each scan, as CSV and as an HTML page that links to the reports."""

import os
from collections import Counter
from collections.abc import Sequence
from html import escape
from pathlib import Path
from urllib.parse import quote

from pipelines.atomic import write_text
from pipelines.errors import InputError
from pipelines.running.results import ScanResult
from pipelines.writers.table import printable, write_csv

_COLUMNS = (
    *("scan", "status", "output", "slices", "reused_slices", "failed_slices"),
    *("guarantee", "psnr", "ssim", "warnings", "seconds", "message"),
)
_PAGE_START = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>pnp-recon batch</title>
"""
_STYLE = """<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.4 system-ui, sans-serif; margin: 2rem; color: #1c2330; }
table { border-collapse: collapse; }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #d8dce3; text-align: left; vertical-align: top; }
th { position: sticky; top: 0; background: #f2f4f7; }
tr.failed { background: #fdecea; }
tr.ignored { color: #667085; }
</style></head>
"""
#: How each of our files begins.
_BEGINNINGS = {"summary.csv": ",".join(_COLUMNS[:3]), "index.html": _PAGE_START}


def check_replaceable(folder: Path) -> None:
    """Refuse to replace a file of the user's that has the name of one of ours."""
    for name, beginning in _BEGINNINGS.items():
        if (folder / name).is_file() and beginning.encode() not in (folder / name).read_bytes()[:200]:
            raise InputError.in_file(folder / name, "already exists; add --overwrite to replace it")


def write(scans: Sequence[ScanResult], folder: Path, input_root: Path) -> Path:
    """Write summary.csv and index.html into the folder of results, and return the latter."""
    rows = [_row(scan, folder, input_root) for scan in scans]
    write_csv([_COLUMNS, *rows], folder / "summary.csv")
    write_text(folder / "index.html", _page(scans, rows, folder))
    return folder / "index.html"


def tally(scans: Sequence[ScanResult]) -> str:
    """For example "3 done, 1 failed"."""
    return ", ".join(f"{count} {status}" for status, count in sorted(Counter(scan.status for scan in scans).items()))


def _row(scan: ScanResult, folder: Path, input_root: Path) -> list[str]:
    message = scan.message
    for root in sorted({f"{input_root}/", f"{folder}/"} - {"//"}, key=len, reverse=True):
        message = message.replace(root, "")  # the folders above the batch may be named after a patient
    cells = [
        scan.name,
        scan.status,
        os.path.relpath(scan.output, folder) if scan.output else "",
        scan.slices,
        scan.reused_slices,
        len(scan.failed_slices),
        scan.guarantee,
        "" if scan.psnr is None else f"{scan.psnr:.2f}",
        "" if scan.ssim is None else f"{scan.ssim:.4f}",
        len(scan.warnings),
        f"{scan.seconds:.2f}",
        message,
    ]
    return [printable(str(cell)) for cell in cells]


def _page(scans: Sequence[ScanResult], rows: Sequence[list[str]], folder: Path) -> str:
    lines = []
    for scan, row in sorted(zip(scans, rows, strict=True), key=lambda pair: pair[0].status != "failed"):
        cells = [escape(cell) for cell in row]
        if scan.report_path:
            link = quote(os.fsencode(os.path.relpath(scan.report_path.with_suffix(".html"), folder)))
            cells[0] = f'<a href="{link}">{cells[0]}</a>'
        lines.append(f'<tr class="{scan.status}"><td>{"</td><td>".join(cells)}</td></tr>\n')
    header = "".join(f"<th>{column.replace('_', ' ')}</th>" for column in _COLUMNS)
    return (
        f"{_PAGE_START}{_STYLE}<body><h1>{len(scans)} scans: {tally(scans)}</h1>\n"
        f"<table><thead><tr>{header}</tr></thead><tbody>\n{''.join(lines)}</tbody></table></body></html>\n"
    )
