"""The wanted curve, as an instrument, a solver or a spreadsheet saved it."""

import re
from typing import Any, Unpack

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.target import Target
from guidejax.readers.cells import BLANK, NUMBER, is_unit
from guidejax.readers.curves import AXIS, RESPONSE, averaged, choose_axes, one_branch
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.table import Column, Table, plain_name
from guidejax.readers.wide import curve_columns, is_wide
from guidejax.storage.files import FilePath

TOLERANCE = r"(.* )?(tol|tolerance|toleranz|±)( .*)?"
LOWER = r"lower|y?min|minimum|lb|lsl|at least"
UPPER = r"upper|y?max|maximum|ub|usl|at most"
SCATTER = 0.2  # Of the span of y. Values at one x that differ by more are different curves.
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
    numeric = [c for c in table.columns if table.is_numeric(c)]
    if not numeric:
        raise table.error(
            f"found no columns of numbers. If it has some, give {option('separator')}."
        )
    if x is None and y is None:
        if len(table.names) == 1 and (table.named(RESPONSE) or not table.named(AXIS)):
            return _target(table, _complete(table, 0, table.numbers(0)), tolerance, None)
        if len(table) <= 2 and len(numeric) > 4 and not table.on_request:
            return _sideways(table, numeric, tolerance)
    given = table.given(x=x, y=y)
    width = band_column(table, given)
    lower, upper = _bounds(table, [*given, width], is_band_known=(tolerance, width) != (None, None))
    free = [c for c in numeric if c not in (width, lower, upper)]
    if tolerance is not None and len(free) == 1 and (lower is None) != (upper is None):
        free, lower, upper = numeric, None, None  # A curve that is named "max".
    if lower is not None or upper is not None:
        if tolerance is None and width is None:
            return _between(table, free, x, y, lower, upper)
        if len(free) < 2:
            raise table.error("its lower and upper bounds make the band. Give no tolerance.")
    band = [c for c in (width, lower, upper) if c is not None]
    if unused := band if tolerance is not None else band[1:]:
        warn(table.notes, f"{table.source}: the tolerance overrides {table.shown(unused)}.")

    try:
        across, up = choose_axes(table, free, x, y)
    except InputError as error:
        raise InputError(f"{error}{BY_ROWS * is_wide(table, free)}") from None
    table = _with_values(table, across, up)
    by_column = width is not None and tolerance is None
    spans = np.zeros(len(table)) if width is None or not by_column else tolerances(table, width)
    grid, curve = _complete(table, across, table.numbers(across)), table.numbers(up)
    known = np.flatnonzero(np.isfinite(curve))
    free_points = np.flatnonzero(np.isinf(spans) & np.isnan(curve))  # They need no value.
    curve[free_points] = np.interp(free_points, known, curve[known])
    kept = one_branch(grid, _complete(table, up, curve), branch, table.source)
    if branch is None:
        _require_one_curve(table, grid, curve)
    grid, curve, spans = averaged(grid[kept], curve[kept], spans[kept])
    return _target(table, curve, spans if by_column else tolerance, grid)


def _require_one_curve(table: Table, grid: np.ndarray, curve: np.ndarray) -> None:
    """Curves whose rows are interleaved never turn back, but they disagree at each x."""
    at_each_x = pd.Series(curve).groupby(grid)
    if (at_each_x.max() - at_each_x.min()).median() > SCATTER * np.ptp(curve):
        raise table.error(
            "it holds several curves: most values of x recur with another y. Keep one, or average "
            f"them with {option('branch')} 'all'."
        )


def _with_values(table: Table, across: int, up: int) -> Table:
    """The rows from the first value of y to the last: columns may differ in length."""
    known, blank = np.isfinite(table.numbers(up)), table.holds(up, BLANK)
    if not known.any():
        raise table.error(f"{table.shown([up])} holds no numbers.")
    within = np.maximum.accumulate(known) & np.maximum.accumulate(known[::-1])[::-1]
    if len(lost := table.lines[~within & ~blank]):
        warn(table.notes, f"{table.source}: left out line(s) {listed(lost)}, without a value of y.")
    return table.take(within & ~(blank & table.holds(across, BLANK)))


def _target(table: Table, curve: np.ndarray, tolerance: Any, grid: np.ndarray | None) -> Target:
    try:
        return Target(curve, tolerance, grid)
    except InputError as error:
        raise table.error(str(error)) from None


def _complete(table: Table, column: int, values: np.ndarray) -> Float[np.ndarray, " m"]:
    if (missing := ~np.isfinite(values)).any():
        raise table.error(
            f"{table.shown([column])} has no finite value. Fill it in or delete the row; to leave "
            "a point free, add a tolerance column that is blank there.",
            missing.argmax(),
        )
    return values


def band_column(table: Table, given: list[int]) -> int | None:
    """The column of tolerances, if there is one."""
    signed = [c for c in table.columns if table.names[c].startswith("+/-")]
    return _only(table, sorted({*table.named(TOLERANCE), *signed} - {*given}))


def _only(table: Table, found: list[int]) -> int | None:
    if found[1:]:
        raise table.error(f"{table.shown(found)} could each set the band. Keep or rename one.")
    return found[0] if found else None


def _bounds(table: Table, taken: list[int | None], is_band_known: bool) -> list[int | None]:
    """The columns of lower and upper bounds. `max stress` alone may as well be a curve."""
    names = {c: plain_name(table.names[c]) for c in table.columns if c not in taken}
    lower, upper = (
        {
            c: " ".join(filter(None, parts.group("before", "after")))
            for c, name in names.items()
            if (parts := re.fullmatch(rf"((?P<before>.*) )?({word})( (?P<after>.*))?", name))
            or (
                parts := re.fullmatch(rf"(?P<before>y)? ?({short})( (?P<after>limit|bound))?", name)
            )
        }
        for word, short in ((LOWER, "low?"), (UPPER, "hi(gh)?"))
    )
    # A bound names nothing else, or it names what the opposite bound or another column does.
    shared = ({*lower.values()} & {*upper.values()}) | {*map(plain_name, table.names)}
    doubtful = [
        c
        for c, rest in (lower | upper).items()
        if not (rest in shared or re.search(r"^y?$|\b(limit|bound|spec)", rest))
        and not is_unit(re.sub(rf"(?i)^({LOWER}|{UPPER})[ _]", "", table.names[c]))
    ]
    if doubtful and not is_band_known:
        raise table.error(
            f"{table.shown(doubtful)} could be a bound or a curve. Head a bound `lower` or "
            f"`upper`; for a curve, give {option('tolerance')}."
        )
    sides = [[c for c in side if c not in doubtful] for side in (lower, upper)]
    return [_only(table, side[:1] if is_band_known else side) for side in sides]


def tolerances(table: Table, column: int) -> Float[np.ndarray, " m"]:
    in_per_cent = [c for c in table.columns if "%" in table.label(c)]
    if "%" in "".join(table.cells[column]) or in_per_cent == [column]:
        raise table.error(
            f"{table.shown([column])} is in per cent, which could be of each point or of the peak. "
            f"Write it in the units of y, or give {option('tolerance')}."
        )
    return np.nan_to_num(table.numbers(column), nan=np.inf, posinf=np.inf)


def _between(
    table: Table,
    free: list[int],
    x: Column | None,
    y: Column | None,
    lower: int | None,
    upper: int | None,
) -> Target:
    least, most = (
        np.full(len(table), np.nan) if c is None else table.numbers(c) for c in (lower, upper)
    )
    least, most = np.where(np.isnan(least), -np.inf, least), np.where(np.isnan(most), np.inf, most)
    if y is None and (x is not None or len(free) == 1):
        across = free[0] if x is None else table.find(x, "x")
    else:
        across, up = choose_axes(table, free, x, y)
        if (outside := (table.numbers(up) < least) | (table.numbers(up) > most)).any():
            raise table.error(
                f"{table.shown([up])} lies outside its bounds. Bounds are values, not offsets.",
                outside.argmax(),
            )
    if (crossed := least > most).any():
        raise table.error("the lower bound is above the upper one.", crossed.argmax())
    grid = _complete(table, across, table.numbers(across))
    forward = slice(None, None, -1 if grid[0] > grid[-1] else 1)
    order = np.arange(len(grid))[forward][np.argsort(grid[forward], kind="stable")]
    grid = grid[order]
    # Two rows at one x are a step in the band, which averaging would turn into two slopes.
    grid += 1e-12 * (abs(grid).max() or 1) * (np.arange(len(grid)) - np.searchsorted(grid, grid))
    return Target.between(least[order], most[order], grid)


def _sideways(table: Table, numeric: list[int], tolerance: Any) -> Target:
    """A row of x above a row of y, as when one run is copied from a wide table."""
    if len(table) == 1 and any(table.names):
        _, _, columns, grid = curve_columns(table, list(table.columns), None)
        curve = np.array([table.numbers(column)[0] for column in columns])
        return _target(table, curve, tolerance, grid)
    if not any(table.names) and all(table.holds(column, NUMBER).all() for column in numeric):
        values = np.array([table.numbers(column) for column in numeric]).T
        return _target(table, values[-1], tolerance, values[0] if len(table) == 2 else None)
    raise table.error(
        f"it holds {len(table)} rows of {len(numeric)} numbers. Keep the one row that is the "
        f"target, or name its columns with {option('x')} and {option('y')}.{BY_ROWS}"
    )
