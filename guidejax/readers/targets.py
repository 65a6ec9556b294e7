"""The wanted curve, as an instrument, a solver or a spreadsheet saved it."""

import re
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.target import Target
from guidejax.readers.cells import BLANK, NUMBER, is_unit
from guidejax.readers.curves import AXIS, RESPONSE, averaged, choose_axes, one_branch
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, warn
from guidejax.readers.table import Column, Table, plain_name
from guidejax.readers.wide import curve_columns, is_wide
from guidejax.storage.files import FilePath

TOLERANCE = r"(.* )?(tol|tolerance|toleranz|±)( .*)?"
BOUND = re.compile(
    r"\b(?P<lower>lower|y?min|minimum|lb|lsl|at least|^(y ?)?low?(?=$| limit| bound))\b"
    r"|\b(?P<upper>upper|y?max|maximum|ub|usl|at most|^(y ?)?hi(gh)?(?=$| limit| bound))\b"
)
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
    if not (numeric := list(filter(table.is_numeric, table.columns))):
        raise table.error("found no columns of numbers. If it has some, give --separator.")
    if not (given := table.given(x=x, y=y)):
        if len(table.names) == 1 and (table.named(RESPONSE) or not table.named(AXIS)):
            return as_target(table, finite(table, 0, table.numbers(0)), tolerance, None)
        if len(table) <= 2 and len(numeric) > 4 and not table.on_request:
            return _sideways(table, numeric, tolerance)
    width = band_column(table, given, tolerance)
    has_tolerance = tolerance is not None or width is not None
    bounds = _bounds(table, [*given, width], has_tolerance)
    free = [c for c in numeric if c not in (width, *bounds.values())]
    if bounds and not has_tolerance:
        return _between(table, free, x, y, bounds)
    if len(free) == len(bounds) == 1:
        free = sorted([*free, *bounds.values()])  # A curve that is named "max".
    elif bounds and len(free) < 2:
        raise table.error("its lower and upper bounds make the band. Give no tolerance.")
    elif bounds:
        _overridden(table, bounds.values())
    try:
        across, up = choose_axes(table, free, x, y)
    except InputError as error:
        raise InputError(f"{error}{BY_ROWS * is_wide(table, free)}") from None

    table = _with_values(table, across, up)
    by_column = width is not None and tolerance is None
    spans = np.zeros(len(table)) if width is None or not by_column else tolerances(table, width)
    grid, curve = finite(table, across, table.numbers(across)), table.numbers(up)
    curve = np.where(np.isinf(spans), pd.Series(curve).interpolate(), curve)  # Free points.
    advice = f"{FILL_IN} To leave a point free, add a tolerance column that is blank there."
    kept = one_branch(grid, finite(table, up, curve, advice), branch, table.source)
    grid, curve, spans = averaged(grid[kept], curve[kept], spans[kept])
    return as_target(table, curve, spans if by_column else tolerance, grid)


def _with_values(table: Table, across: int, up: int) -> Table:
    """The rows from the first value of y to the last: columns may differ in length."""
    known, blank = np.isfinite(table.numbers(up)), table.holds(up, BLANK)
    if not known.any():
        raise table.error(f"{table.shown([up])} holds no numbers.")
    within = np.maximum.accumulate(known) & np.maximum.accumulate(known[::-1])[::-1]
    if len(lost := table.lines[~within & ~blank]):
        warn(table.notes, f"{table.source}: left out line(s) {listed(lost)}, without a value of y.")
    return table.take(within & ~(blank & table.holds(across, BLANK)))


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


def band_column(table: Table, taken: list[int], tolerance: Any) -> int | None:
    """The column of tolerances, if there is one. An argument overrides it, with a warning."""
    signed = [c for c in table.columns if table.names[c].startswith("+/-")]
    if found := sorted({*table.named(TOLERANCE), *signed} - {*taken}):
        if tolerance is not None:
            _overridden(table, found)
        return _only(table, found)
    return None


def _overridden(table: Table, columns: Iterable[int]) -> None:
    warn(table.notes, f"{table.source}: the tolerance overrides {table.shown(columns)}.")


def _only(table: Table, found: list[int]) -> int:
    if found[1:]:
        raise table.error(f"{table.shown(found)} could each set the band. Keep or rename one.")
    return found[0]


def _bounds(table: Table, taken: list[int | None], has_tolerance: bool) -> dict[str, int]:
    """The columns of the `lower` and `upper` bounds. `max stress` alone may as well be a curve."""
    names = {c: plain_name(table.names[c]) for c in table.columns if c not in taken}
    found: dict[str, list[int]] = {}
    for column, name in names.items():
        if not (word := BOUND.search(name)):
            continue
        # A bound names nothing else, or it names what the opposite bound or another column does.
        rest = BOUND.sub("", name).split()
        is_shared = sum(BOUND.sub("", plain_name(n)).split() == rest for n in table.names) > 1
        has_unit = is_unit(table.names[column][word.end() + 1 :]) and not word.start()
        if is_shared or has_unit or re.search(r"^y?$|\b(limit|bound|spec)", " ".join(rest)):
            found.setdefault(str(word.lastgroup), []).append(column)
        elif not has_tolerance:
            raise table.error(
                f"{table.shown([column])} could be a bound or a curve. Head a bound `lower` or "
                "`upper`; for a curve, give --tolerance."
            )
    return {side: c[0] if has_tolerance else _only(table, c) for side, c in found.items()}


def tolerances(table: Table, column: int) -> Float[np.ndarray, " m"]:
    in_per_cent = [c for c in table.columns if "%" in table.label(c)]
    if "%" in "".join(table.cells[column]) or in_per_cent == [column]:
        raise table.error(
            f"{table.shown([column])} is in per cent, which could be of each point or of the peak. "
            "Write it in the units of y, or give --tolerance."
        )
    return np.nan_to_num(table.numbers(column), nan=np.inf, posinf=np.inf)


def _between(
    table: Table, free: list[int], x: Column | None, y: Column | None, bounds: dict[str, int]
) -> Target:
    edges = pd.DataFrame({side: table.numbers(column) for side, column in bounds.items()})
    least, most = edges.reindex(columns=[*NO_BOUND]).fillna(NO_BOUND).to_numpy().T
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
    grid = finite(table, across, table.numbers(across))
    forward = slice(None, None, -1 if grid[0] > grid[-1] else 1)
    order = np.arange(len(grid))[forward][np.argsort(grid[forward], kind="stable")]
    grid = grid[order]
    # Two rows at one x are a step in the band, which averaging would turn into two slopes.
    grid += 1e-12 * (abs(grid).max() or 1) * (np.arange(len(grid)) - np.searchsorted(grid, grid))
    return Target.between(least[order], most[order], grid)


def _sideways(table: Table, numeric: list[int], tolerance: Any) -> Target:
    """A row of x above a row of y, as when one run is copied from a wide table."""
    if len(table) == 1 and any(table.names):
        _, _, columns, grid, _ = curve_columns(table, list(table.columns), None)
        curve = np.array([table.numbers(column)[0] for column in columns])
        return as_target(table, curve, tolerance, grid)
    if not any(table.names) and all(table.holds(column, NUMBER).all() for column in numeric):
        values = np.array([table.numbers(column) for column in numeric]).T
        return as_target(table, values[-1], tolerance, values[0] if len(table) == 2 else None)
    raise table.error(
        f"it holds {len(table)} rows of {len(numeric)} numbers. Keep the one row that is the "
        f"target, or name its columns with --x and --y.{BY_ROWS}"
    )
