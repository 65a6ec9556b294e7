"""Many targets in one table, one a row, as in a table of runs."""

from collections import Counter
from typing import Any, Unpack

import numpy as np

from guidejax.problem.target import Target
from guidejax.readers.bands import read_tolerances, tolerance_column
from guidejax.readers.cells import BLANK
from guidejax.readers.families import curve_columns
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, warn
from guidejax.readers.table import Column, Columns, Table
from guidejax.readers.targets import as_target, finite
from guidejax.storage.files import FilePath

NAME = r"(.* )?(name|target|id|label|case)"


def read_targets(
    path: FilePath,
    tolerance: Any = None,
    *,
    name: Column | None = None,
    response: Columns | None = None,
    **options: Unpack[FileOptions],
) -> dict[str, Target]:
    """Read a table with one target a row, by name. `design` takes the whole dict.

    Args:
        path: The curve's columns are headed as in a table of runs, and a blank frees its point.
            A `tolerance` column is optional, and other numbers are left out with a warning.
        tolerance: A number, or a share of each curve's largest magnitude such as `"10%"`.
        name: The column of names. By default it is one headed so, or else the first with a
            different text in each row; without one, the rows are numbered from 1.
        response: The curve's columns, or their prefix.
        options: `sheet`, `lines`, `separator`, `decimal` and `encoding`.
    """
    table = read_table(path, **options)
    if not any(table.names):
        raise table.error(
            "found no header. Head the curve's columns with their x, and set that row apart by a "
            "column headed `name`."
        )
    points = curve_columns(table, table.columns, response)
    band = tolerance_column(table, points.columns, tolerance)
    others = sorted({*table.columns} - {band, *points.columns, *table.on_request})
    naming = _name_column(table, name, others)
    # A point with a mistyped heading is among these, and no requirement may vanish silently.
    if response is None and (unused := [c for c in table.numeric(others) if c != naming]):
        warn(table.notes, f"{table.source}: left out {table.shown(unused)}, as no part of a curve.")
    tolerances = [tolerance] * len(table)
    if band is not None and tolerance is None:
        tolerances = finite(table, band, read_tolerances(table, band)).tolist()
    curves = np.stack([_values(table, column) for column in points.columns], axis=1)
    if len(partial := table.lines[np.isnan(curves).any(1)]):
        warn(table.notes, f"{table.source}: blanks on line(s) {listed(partial)} free their points.")
    return {
        key: _target(table, row, curves[row], tolerances[row], points.grid)
        for row, key in enumerate(_names(table, naming))
    }


def _values(table: Table, column: int) -> np.ndarray:
    """The column's numbers, with NaN for a blank. Any other missing value is an error."""
    values, advice = table.numbers(column), "Fill it in, or leave it blank to free the point."
    finite(table, column, np.where(table.holds(column, BLANK), 0, values), advice)
    return values


def _target(table: Table, row: int, curve: np.ndarray, tolerance: Any, grid: np.ndarray) -> Target:
    """A target with no bounds where the curve is NaN."""
    if not (known := np.isfinite(curve)).any():
        raise table.error("the row has no curve. Fill it in or delete it.", row)
    curve = np.interp(grid, grid[known], curve[known])
    target = as_target(table, curve, tolerance, grid, row=row)
    return target if known.all() else Target(curve, np.where(known, target.tolerance, np.inf), grid)


def _name_column(table: Table, name: Column | None, others: list[int]) -> int | None:
    texts = [
        c for c in others if not table.is_numeric(c) and table.count_distinct([c]) == len(table)
    ]
    return next(iter(table.given(name=name) or table.named(NAME, others) or texts), None)


def _names(table: Table, column: int | None) -> list[str]:
    given = [""] * len(table) if column is None else table.text(column)
    names = [text or str(row + 1) for row, text in enumerate(given)]
    if repeated := [repr(text) for text, count in Counter(names).items() if count > 1]:
        raise table.error(
            f"several rows are named {listed(repeated)}. Rename them, or choose another column "
            "with --name."
        )
    return names
