"""The wanted curve, as an instrument, a solver or a spreadsheet saved it."""

from typing import Any, Unpack

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.target import Target
from guidejax.readers.bands import bound_columns, read_tolerances, tolerance_column, warn_overridden
from guidejax.readers.branches import one_branch
from guidejax.readers.cells import BLANK, NUMBER
from guidejax.readers.curves import X_NAME, Y_NAME, averaged, choose_axes
from guidejax.readers.families import curve_columns, is_wide
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, warn
from guidejax.readers.table import Column, Table
from guidejax.storage.files import FilePath

MOST_COLUMNS = 4  # x, y and two bounds. With more, a file of a row or two lies sideways.
STEP_WIDTH = 1e-12  # Of the largest x: how far apart the two sides of a step in the band are put.
NO_BOUND = {"lower": -np.inf, "upper": np.inf}
FILL_IN = "Fill it in or delete the row."
BY_ROWS = " If each row is a target, give --rows (read_targets in Python)."


def read_target(
    path: FilePath,
    tolerance: Any = None,
    *,
    x: Column | None = None,
    y: Column | None = None,
    branch: str | None = None,
    **options: Unpack[FileOptions],
) -> Target:
    """Read a target from a text file or a workbook. `docs/files.md` describes the forms.

    Args:
        path: Columns of x and y, with an optional `tolerance` column; or x with `lower` and
            `upper` columns, where a blank is no bound.
        tolerance: A number, or a share of the curve's largest magnitude such as `"10%"`.
        x, y: The columns, by name or 0-based index.
        branch: Of a loop, keep `"loading"` or `"unloading"`, or sort `"all"` its points.
        options: `sheet`, `lines`, `separator`, `decimal` and `encoding`.
    """
    table = read_table(path, **options)
    if not (numeric := table.numeric(table.columns)):
        raise table.error("found no columns of numbers. If it has some, give --separator.")
    if not (given := table.given(x=x, y=y)):
        if len(table.columns) == 1 and (table.named(Y_NAME) or not table.named(X_NAME)):
            return as_target(table, finite(table, 0, table.numbers(0)), tolerance, None)
        if len(table) <= 2 and len(numeric) > MOST_COLUMNS and not table.on_request:
            return _sideways(table, numeric, tolerance)
    band = tolerance_column(table, given, tolerance)
    has_tolerance = tolerance is not None or band is not None
    bounds = bound_columns(table, [*given, band], has_tolerance)
    others = [column for column in numeric if column not in (band, *bounds.values())]
    if bounds and not has_tolerance:
        return _between(table, others, x, y, bounds)
    if len(others) == len(bounds) == 1:
        others = sorted([*others, *bounds.values()])  # A curve that is named "max".
    elif bounds and len(others) < 2:
        raise table.error("its lower and upper bounds make the band. Give no tolerance.")
    elif bounds:
        warn_overridden(table, bounds.values())
    try:
        axes = choose_axes(table, others, x, y)
    except InputError as error:
        raise InputError(f"{error}{BY_ROWS if is_wide(table, others) else ''}") from None
    return _round_curve(table, axes, tolerance, band if tolerance is None else None, branch)


def _round_curve(
    table: Table, axes: tuple[int, int], tolerance: Any, band: int | None, branch: str | None
) -> Target:
    """A curve with the tolerances in the column `band`, or else with the one that was given."""
    x, y = axes
    table = _with_values(table, x, y)
    widths = np.zeros(len(table)) if band is None else read_tolerances(table, band)
    grid, curve = finite(table, x, table.numbers(x)), table.numbers(y)
    curve = np.where(np.isinf(widths), pd.Series(curve).interpolate(), curve)  # At free points.
    advice = f"{FILL_IN} To leave a point free, add a tolerance column that is blank there."
    kept = one_branch(grid, finite(table, y, curve, advice), branch, table.source)
    grid, curve, widths = averaged(grid[kept], curve[kept], widths[kept])
    return as_target(table, curve, tolerance if band is None else widths, grid)


def _with_values(table: Table, x: int, y: int) -> Table:
    """The rows from the first value of y to the last: columns may differ in length."""
    known, blank = np.isfinite(table.numbers(y)), table.holds(y, BLANK)
    if not known.any():
        raise table.error(f"{table.shown([y])} holds no numbers.")
    within = np.maximum.accumulate(known) & np.maximum.accumulate(known[::-1])[::-1]
    if len(lost := table.lines[~within & ~blank]):
        warn(table.notes, f"{table.source}: left out line(s) {listed(lost)}, without a value of y.")
    return table.take(within & ~(blank & table.holds(x, BLANK)))


def as_target(table: Table, *arguments: Any, row: int | None = None) -> Target:
    """A `Target` whose errors name the file."""
    try:
        return Target(*arguments)
    except InputError as error:
        raise table.error(str(error), row) from None


def finite(table: Table, column: int, values: np.ndarray, advice: str = FILL_IN) -> np.ndarray:
    """The column's values, none of which may be missing."""
    if len(missing := np.flatnonzero(~np.isfinite(values))):
        raise table.error(f"{table.shown([column])} has no finite value. {advice}", missing[0])
    return values


def _between(
    table: Table, others: list[int], x: Column | None, y: Column | None, bounds: dict[str, int]
) -> Target:
    """The band between columns of bounds. A column of y may stand beside them, but is not used."""
    edges = pd.DataFrame({side: table.numbers(column) for side, column in bounds.items()})
    lower, upper = edges.reindex(columns=[*NO_BOUND]).fillna(NO_BOUND).to_numpy().T
    if y is None and (x is not None or len(others) == 1):
        x_column = others[0] if x is None else table.find(x, "x")
    else:
        x_column, y_column = choose_axes(table, others, x, y)
        curve = table.numbers(y_column)
        if (outside := (curve < lower) | (curve > upper)).any():
            raise table.error(
                f"{table.shown([y_column])} is outside its bounds, which are values, not offsets.",
                outside.argmax(),
            )
    if (crossed := lower > upper).any():
        raise table.error("the lower bound is above the upper one.", crossed.argmax())
    grid = finite(table, x_column, table.numbers(x_column))
    rows = np.arange(len(grid))[:: -1 if grid[0] > grid[-1] else 1]
    rows = rows[np.argsort(grid[rows], kind="stable")]
    return _with_steps(lower[rows], upper[rows], grid[rows])


def _with_steps(lower: np.ndarray, upper: np.ndarray, grid: np.ndarray) -> Target:
    """Two rows at one x are a step, and are set just apart."""
    offsets = np.arange(len(grid)) - np.searchsorted(grid, grid)
    return Target.between(lower, upper, grid + offsets * STEP_WIDTH * (abs(grid).max() or 1))


def _sideways(table: Table, numeric: list[int], tolerance: Any) -> Target:
    """A row of x above a row of y, as when one run is copied from a wide table."""
    if len(table) == 1 and any(table.names):
        points = curve_columns(table, table.columns, None)
        curve = np.array([table.numbers(column)[0] for column in points.columns])
        return as_target(table, curve, tolerance, points.grid)
    if not any(table.names) and all(table.holds(column, NUMBER).all() for column in numeric):
        values = np.array([table.numbers(column) for column in numeric]).T
        return as_target(table, values[-1], tolerance, values[0] if len(table) == 2 else None)
    raise table.error(
        f"it holds {len(table)} rows of {len(numeric)} numbers. Keep the one row that is the "
        f"target, or name its columns with --x and --y.{BY_ROWS}"
    )
