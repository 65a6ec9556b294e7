"""CSV files that are safe to open in a spreadsheet."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from guidejax.storage.files import FilePath, atomic_files

_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def escaped(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def unescaped(cell: str) -> str:
    """Undo `escaped`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table without its index, atomically, with its text kept as text."""
    write_tables({Path(path): table})


def write_tables(tables: Mapping[Path, pd.DataFrame]) -> None:
    """Write each table to its path: all of them, or none."""
    with atomic_files(*tables) as drafts:
        for table, draft in zip(tables.values(), drafts, strict=True):
            safe = table.copy()
            for name in table.select_dtypes(exclude="number"):
                safe[name] = table[name].map(escaped)
            safe.rename(columns=escaped).to_csv(draft, index=False, encoding="utf-8")
