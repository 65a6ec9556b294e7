"""Tables with one row a point, in which a run takes many rows."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from guidejax.readers.cells import BLANK, MISSING, NUMBER
from guidejax.readers.curves import AXIS, RESPONSE, Curve, choose_axes, read_curve
from guidejax.readers.messages import option
from guidejax.readers.parameters import FILE, ID, NOTES
from guidejax.readers.table import Column, Table

FEWEST_POINTS = 3  # A run's rows, on average.
REPEAT = r"(rep(licate)?|repeat|batch|(random )?seed)( .*)?"  # Shared by several designs.


def run_columns(table: Table, run: Column | None) -> list[int]:
    """The columns that say which run a row belongs to, such as `sample` and `replicate`."""
    if run is not None:
        return [table.find(run, "run")]
    named = [c for c in table.named(f"{ID}|{FILE}") if table.names[c]]
    return [c for c in named if 1 < len({*table.cells[:, c]} - {""}) <= len(table) / FEWEST_POINTS]


def read_long(
    table: Table,
    keys: list[int],
    parameters: list[int] | None,
    x: Column | None,
    y: Column | None,
    branch: str | None,
) -> tuple[Table, list[int], list[Curve]]:
    """One row a run, the columns that hold still within a run, and the curves."""
    given = [
        table.find(choice, name) for name, choice in (("x", x), ("y", y)) if choice is not None
    ]
    free = [c for c in table.columns if c not in (*keys, *given, *(parameters or ()))]
    if keys != table.named(REPEAT, keys):
        # A name on a run's first row alone, as merged cells leave it, holds for the rows below.
        runs = _runs(_codes(table, keys).ffill())
    elif parameters:
        runs = _runs(_codes(table, keys + parameters))
    else:  # Runs are told apart by their parameters: every column but x and y.
        x, y = _named_axes(table, free, x, y)
        free = sorted({*free} - {x, y})
        runs = _runs(_codes(table, keys + sorted({*free} - {*table.named(f"{ID}|{NOTES}")})))
    order = np.argsort(runs, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(runs[order])) + 1)
    if len(table) < 2 * len(groups):
        raise table.error(
            f"its {len(table):,} rows make {len(groups):,} runs, so they are not curves. Name the "
            f"column that tells runs apart with {option('run')}, or the {option('parameters')}."
        )
    changing = _codes(table, free + (parameters or [])).groupby(runs).nunique() > 1
    moving = [c for c in free if changing[c].mean() > 0.5]
    across, up = choose_axes(table, list(filter(table.is_numeric, moving)), x, y)
    still = [c for c in free if c not in (*moving, across, up)]
    for column in parameters or sorted({*still} - {*table.named(NOTES)}):
        if changing[column].any():
            raise table.error(
                f"{table.shown([column])} changes within the run that starts here. Give each run "
                f"its own name, or choose the {option('parameters')}.",
                groups[changing[column].argmax()][0],
            )
    xs, ys = table.numbers(across), table.numbers(up)
    curves = [
        read_curve(xs[rows], ys[rows], branch, f"{table.source}, from line {table.lines[rows[0]]}")
        for rows in groups
    ]
    unused = [c for c in moving if c not in (across, up)]
    if unused and 0 < 2 * sum(len(grid) for grid, _ in curves) <= np.isfinite(ys).sum():
        raise table.error(
            f"its runs hold several curves, which {table.shown(unused)} may tell apart. Give each "
            f"curve its own name, in the column that you give with {option('run')}."
        )
    firsts = table.take(np.array([rows[0] for rows in groups]))
    firsts.notes.append(f"One row a point: {table.shown([up])} against {table.shown([across])}.")
    if unused:
        firsts.notes.append(f"Not parameters, as they change within a run: {table.shown(unused)}.")
    return firsts, sorted(keys + still), curves


def _named_axes(table: Table, free: list[int], x: Column | None, y: Column | None) -> list[int]:
    numeric = list(filter(table.is_numeric, free))
    axes = table.named(AXIS, numeric) if x is None else [table.find(x, "x")]
    responses = table.named(RESPONSE, numeric) if y is None else [table.find(y, "y")]
    if len(axes) != 1 or len(responses) != 1:
        raise table.error(f"name the curve's columns with {option('x')} and {option('y')}.")
    return axes + responses


def is_long_by_name(table: Table) -> bool:
    """Whether one column is named like an x and one like a y."""
    axes, responses = table.named(AXIS), table.named(RESPONSE)
    return len(axes) == len(responses) == 1 and axes != responses and len(table.names) > 2


def _codes(table: Table, columns: list[int]) -> pd.DataFrame:
    """Columns as codes that are equal where the values are, and NaN where they are blank."""
    values = {}
    for column in columns:
        codes, labels = pd.factorize(table.cells[:, column])
        if table.holds(column, NUMBER).all() and len(labels) < len(table) / 2:  # 1 and 1.0 agree.
            codes = pd.factorize(np.array(table.parse(list(labels), table.shown([column]))))[0][
                codes
            ]
        absent = table.holds(column, BLANK) | (
            table.holds(column, MISSING) & table.is_numeric(column)
        )
        values[column] = np.where(absent, np.nan, codes)
    return pd.DataFrame(values or {-1: np.zeros(len(table))})


def _runs(keys: pd.DataFrame) -> Int[np.ndarray, " rows"]:
    return keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
