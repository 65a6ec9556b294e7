"""Many targets in one table, one a row, as in a table of runs."""

from collections import Counter
from typing import Any, Unpack

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.target import Target
from guidejax.readers.cells import BLANK
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.table import Column, Columns, Table
from guidejax.readers.targets import band_column, tolerances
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
    _, _, columns, grid = curve_columns(table, list(table.columns), response)
    width = band_column(table, columns)
    others = sorted({*table.columns} - {width, *columns, *table.on_request})
    naming = _naming(table, others) if name is None else table.find(name, "name")
    # A point with a spoilt heading is among these, and no requirement may vanish silently.
    if response is None and (unused := [c for c in others if c != naming and table.is_numeric(c)]):
        warn(table.notes, f"{table.source}: left out {table.shown(unused)}, as no part of a curve.")
    names = _names(table, naming)
    widths = _widths(table, width, tolerance)
    curves = np.stack([table.numbers(column) for column in columns], axis=1)
    free = np.stack([table.holds(column, BLANK) for column in columns], axis=1)
    if len(spoilt := np.argwhere(~np.isfinite(curves) & ~free)):
        raise table.error(
            f"{table.shown([columns[spoilt[0, 1]]])} has no finite value. Fill it in, or leave it "
            "blank to free the point.",
            spoilt[0, 0],
        )
    if len(partial := table.lines[free.any(1)]):
        warn(table.notes, f"{table.source}: blanks on line(s) {listed(partial)} free their points.")
    targets = {}
    for row, key in enumerate(names):
        try:
            targets[key] = _target(curves[row], widths[row], grid)
        except InputError as error:
            raise table.error(str(error), row) from None
    return targets


def _target(curve: Float[np.ndarray, " m"], tolerance: Any, grid: np.ndarray) -> Target:
    if (known := np.isfinite(curve)).all():
        return Target(curve, tolerance, grid)
    if not known.any():
        raise InputError("The row has no curve. Fill it in or delete it.")
    asked = Target(curve[known], tolerance, grid[known])
    curve, widths = (
        np.interp(grid, np.sort(grid[known]), y) for y in (asked.curve, asked.tolerance)
    )
    return Target(curve, np.where(known, widths, np.inf), grid)


def _widths(table: Table, column: int | None, tolerance: Any) -> list[Any]:
    if column is None or tolerance is not None:
        if column is not None:
            warn(table.notes, f"{table.source}: the tolerance overrides {table.shown([column])}.")
        return [tolerance] * len(table)
    widths = tolerances(table, column)
    if (missing := np.isinf(widths)).any():
        raise table.error(f"{table.shown([column])} has no finite value.", missing.argmax())
    return widths.tolist()


def _naming(table: Table, others: list[int]) -> int | None:
    texts = [c for c in others if not table.is_numeric(c) and table.distinct([c]) == len(table)]
    return next(iter(table.named(NAME, others) + texts), None)


def _names(table: Table, column: int | None) -> list[str]:
    given = [""] * len(table) if column is None else table.text(column)
    names = [text or str(row + 1) for row, text in enumerate(given)]
    if repeated := [repr(text) for text, count in Counter(names).items() if count > 1]:
        raise table.error(
            f"several rows are named {listed(repeated)}. Rename them, or choose another column "
            f"with {option('name')}."
        )
    return names
