"""CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from guidejax.storage.files import FilePath, atomic_files

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    runs = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if runs else cell


def from_text(cell: str) -> str:
    """Undo `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table without its index, atomically, with its text kept as text."""
    write_tables({Path(path): table})


def write_tables(tables: Mapping[Path, pd.DataFrame]) -> None:
    """Write all of them, or none."""
    with atomic_files(*tables) as drafts:
        for table, draft in zip(tables.values(), drafts, strict=True):
            safe = table.copy()
            for name in table.select_dtypes(exclude="number"):
                safe[name] = table[name].map(as_text)
            safe.rename(columns=as_text).to_csv(draft, index=False, encoding="utf-8")
