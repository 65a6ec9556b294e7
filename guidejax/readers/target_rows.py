"""Many targets in one table, one a row, as in a table of runs."""

from collections import Counter
from typing import Any, Unpack

import numpy as np

from guidejax.problem.target import Target
from guidejax.readers.cells import BLANK
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, warn
from guidejax.readers.table import Column, Columns, Table
from guidejax.readers.targets import as_target, band_column, finite, tolerances
from guidejax.readers.wide import curve_columns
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
    _, _, columns, grid, _ = curve_columns(table, list(table.columns), response)
    width = band_column(table, columns, tolerance)
    others = sorted({*table.columns} - {width, *columns, *table.on_request})
    texts = [c for c in others if not table.is_numeric(c) and table.distinct([c]) == len(table)]
    naming = (table.given(name=name) or table.named(NAME, others) or texts)[:1]
    # A point with a spoilt heading is among these, and no requirement may vanish silently.
    unused = [c for c in others if c not in naming and table.is_numeric(c)]
    if unused and response is None:
        warn(table.notes, f"{table.source}: left out {table.shown(unused)}, as no part of a curve.")
    widths = [tolerance] * len(table)
    if width is not None and tolerance is None:
        widths = finite(table, width, tolerances(table, width)).tolist()
    curves = np.stack([_points(table, column) for column in columns], axis=1)
    if len(partial := table.lines[np.isnan(curves).any(1)]):
        warn(table.notes, f"{table.source}: blanks on line(s) {listed(partial)} free their points.")
    targets = {}
    for row, key in enumerate(_names(table, naming)):
        if not (known := np.isfinite(curves[row])).any():
            raise table.error("the row has no curve. Fill it in or delete it.", row)
        curve = np.interp(grid, grid[known], curves[row, known])
        targets[key] = as_target(table, curve, widths[row], grid, row=row)
        if not known.all():
            targets[key] = Target(curve, np.where(known, targets[key].tolerance, np.inf), grid)
    return targets


def _points(table: Table, column: int) -> np.ndarray:
    values, advice = table.numbers(column), "Fill it in, or leave it blank to free the point."
    finite(table, column, np.where(table.holds(column, BLANK), 0, values), advice)
    return values


def _names(table: Table, naming: list[int]) -> list[str]:
    given = table.text(naming[0]) if naming else [""] * len(table)
    names = [text or str(row + 1) for row, text in enumerate(given)]
    if repeated := [repr(text) for text, count in Counter(names).items() if count > 1]:
        raise table.error(
            f"several rows are named {listed(repeated)}. Rename them, or choose another column "
            "with --name."
        )
    return names
