"""Markdown tables, ready for the docs."""

from collections.abc import Iterable, Mapping


def print_table(title: str, rows: Iterable[Mapping[str, object]]) -> None:
    """Print rows as they come, under the keys of the first. Floats get two decimals."""
    print(f"\n### {title}\n")
    columns: list[str] = []
    for row in rows:
        if not columns:
            columns = list(row)
            _print_line(columns)
            _print_line(["---"] * len(columns))
        _print_line(row.get(column, "") for column in columns)


def _print_line(cells: Iterable[object]) -> None:
    texts = (f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)
