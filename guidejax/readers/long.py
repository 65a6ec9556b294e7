"""Tables with one row a point, in which a run takes many rows."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from guidejax.readers.cells import BLANK, MISSING, NUMBER
from guidejax.readers.curves import AXIS, AXIS_WORD, RESPONSE, choose_axes, read_curve
from guidejax.readers.layout import Choices, Runs
from guidejax.readers.messages import option
from guidejax.readers.parameters import ID, NOTES, file_columns
from guidejax.readers.table import Column, Table

FEWEST_POINTS = 3  # A run's rows, on average.
REPEAT = r"(rep(licate)?|repeat|batch|(random )?seed)( .*)?"  # Shared by several designs.


def run_columns(table: Table, run: Column | None) -> list[int]:
    """The columns that say which run a row belongs to, such as `sample` and `replicate`."""
    if run is not None:
        return [table.find(run, "run"), *table.stated]
    named = [c for c in sorted({*table.named(ID), *file_columns(table)}) if table.names[c]]
    keys = [c for c in named if 1 < len({*table.cells[:, c]} - {""}) <= len(table) / FEWEST_POINTS]
    return list(dict.fromkeys([*keys, *table.stated]))


def read_long(table: Table, keys: list[int], choices: Choices) -> Runs:
    """The runs that the `keys` tell apart, or else their parameters, which hold still in a run."""
    x, y, parameters = choices.x, choices.y, choices.chosen(table)
    groups = table.given(groups=choices.groups)
    keys = list(dict.fromkeys(keys + groups))
    free = sorted({*choices.free(table)} - {*keys, *table.given(x=x, y=y)})
    if {*keys} - {*table.named(REPEAT), *groups}:
        # A name on a run's first row alone, as merged cells leave it, holds for the rows below.
        runs = _runs(_codes(table, keys).ffill())
    elif parameters:
        runs = _runs(_codes(table, keys + parameters))
    else:  # Runs are told apart by their parameters: every column but x and y.
        if not (axes := find_axes(table, free, x, y)):
            raise table.error(f"name the curve's columns with {option('x')} and {option('y')}.")
        x, y = axes
        free = sorted({*free} - {x, y})
        runs = _runs(_codes(table, keys + sorted({*free} - {*table.named(f"{ID}|{NOTES}")})))
    order = np.argsort(runs, kind="stable")
    rows_of = np.split(order, np.flatnonzero(np.diff(runs[order])) + 1)
    if len(table) < 2 * len(rows_of):
        raise table.error(
            f"its {len(table):,} rows make {len(rows_of):,} runs, so they are not curves. Name the "
            f"column that tells runs apart with {option('run')}, or the {option('parameters')}."
        )
    changing = _codes(table, free + parameters).groupby(runs).nunique() > 1
    moving = [c for c in free if changing[c].mean() > 0.5]
    across, up = choose_axes(
        table.take(max(rows_of, key=len)), list(filter(table.is_numeric, moving)), x, y
    )
    still = [c for c in free if c not in (*moving, across, up)]
    for column in parameters or sorted({*still} - {*table.named(NOTES)}):
        if changing[column].any():
            raise table.error(
                f"{table.shown([column])} changes within the run that starts here. Give each run "
                f"its own name, or choose the {option('parameters')}.",
                rows_of[changing[column].argmax()][0],
            )
    xs, ys = table.numbers(across), table.numbers(up)
    curves = [
        read_curve(
            xs[rows], ys[rows], choices.branch, f"{table.source}, from line {table.lines[rows[0]]}"
        )
        for rows in rows_of
    ]
    unused = [c for c in moving if c not in (across, up)]
    if unused and 0 < 2 * sum(len(grid) for grid, _ in curves) <= np.isfinite(ys).sum():
        raise table.error(
            f"its runs hold several curves, which {table.shown(unused)} may tell apart. Give each "
            f"curve its own name, in the column that you give with {option('run')}."
        )
    firsts = table.take(np.array([rows[0] for rows in rows_of]))
    firsts.notes.append(f"One row a point: {table.shown([up])} against {table.shown([across])}.")
    if unused:
        firsts.notes.append(f"Not parameters, as they change within a run: {table.shown(unused)}.")
    return Runs(firsts, sorted(keys + still), table.name(up), curves)


def find_axes(table: Table, free: list[int], x: Column | None, y: Column | None) -> list[int]:
    """The x and y of a table in which no column names the runs; nothing if they are in doubt."""
    bookkeeping = table.named(f"{ID}|{NOTES}")
    numeric = [c for c in free if table.is_numeric(c) and c not in bookkeeping]
    across = table.named(AXIS, numeric) if x is None else [table.find(x, "x")]
    up = table.named(RESPONSE, numeric) if y is None else [table.find(y, "y")]
    given = across * (x is not None) + up * (y is not None)
    changes = (table.cells[1:] != table.cells[:-1]).sum(0)
    moving = sorted({*given, *(c for c in numeric if 2 * changes[c] >= len(table))})
    # Rows may be sorted by x, so a whole name says more than their order; `cure time` does not.
    is_named = x is not None or table.named(AXIS_WORD, across)
    if len(across) == len(up) == 1 and across != up and (is_named or len(moving) != 2):
        return across + up
    if len(moving) != 2 or (across and not {*across} & {*moving}):
        return []
    if not any(changes[c] for c in free if c not in moving):
        return []
    first_run = np.flatnonzero(_runs(_codes(table, sorted({*free} - {*moving, *bookkeeping}))) == 0)
    return list(choose_axes(table.take(first_run), moving, x, y))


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
