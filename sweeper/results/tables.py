"""Plain tables for the terminal. Users' text is never read as markup."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from crisp.errors import printable


def say(text: str = "") -> None:
    print(printable(text))


def points(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def as_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        # A spreadsheet would run such text as a formula.
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
            return "'" + value
        return json.dumps(value) if isinstance(value, list | dict) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(cell, row) for row in (header, *rows)])
    return text.getvalue()


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(f"{cell:.4g}" if isinstance(cell, float) else str(cell))) for cell in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 400).print(table)
