"""Tables with one row a point, in which a run takes many rows."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from guidejax.readers.cells import BLANK, TEXT
from guidejax.readers.curves import AXIS, AXIS_WORD, RESPONSE, choose_axes, read_curve
from guidejax.readers.layout import Choices, Curves, Runs
from guidejax.readers.parameters import ID, NOTES, file_columns
from guidejax.readers.table import Column, Table

FEWEST_POINTS = 3  # A run's rows, on average.
REPEAT = r"(rep(licate)?|repeat|batch|(random )?seed)( .*)?"  # Shared by several designs.


def run_columns(table: Table, run: Column | None) -> list[int]:
    """The columns that say which run a row belongs to, if runs take several rows."""
    named = [c for c in sorted({*table.named(ID), *file_columns(table)}) if table.names[c]]
    keys = [c for c in named if 1 < len({*table.cells[c]} - {""}) <= len(table) / FEWEST_POINTS]
    keys = list(dict.fromkeys([*(table.given(run=run) or keys), *table.stated]))
    return keys if table.distinct(keys) <= len(table) / 2 else []


def read_long(table: Table, keys: list[int], choices: Choices) -> Runs | None:
    """The runs, each with a curve for each output; None if the rows are not points."""
    given = table.given(x=choices.x) + [c for y in choices.outputs for c in table.given(y=y)]
    free = [c for c in choices.free(table) if c not in keys + given]
    if (runs := _runs(table, keys, free, choices)) is None:
        if given and not choices.are_named:
            raise table.error("name the curve's columns with --x and --y.")
        return None
    order = np.argsort(runs, kind="stable")
    rows_of = np.split(order, np.flatnonzero(np.diff(runs[order])) + 1)
    if len(table) < 2 * len(rows_of):
        raise table.error(
            f"its {len(table):,} rows make {len(rows_of):,} runs, so they are not curves. Name the "
            "column that tells runs apart with --run, or the --parameters."
        )
    changing = _values(table, free + choices.chosen(table)).groupby(runs).nunique() > 1
    moving = [c for c in free if changing[c].mean() > 0.5]
    longest, numeric = table.take(max(rows_of, key=len)), list(filter(table.is_numeric, moving))
    axes = [choose_axes(longest, numeric, choices.x, y) for y in choices.outputs]
    used = {column for pair in axes for column in pair}
    still = [c for c in free if c not in (*moving, *used)]
    for column in choices.chosen(table) or sorted({*still} - {*table.named(NOTES)}):
        if changing[column].any():
            raise table.error(
                f"{table.shown([column])} changes within the run that starts here. Give each run "
                "its own name, or choose the --parameters.",
                rows_of[changing[column].argmax()][0],
            )
    table.notes.append(f"One row a point, in {table.shown(sorted(used))}.")
    if unused := [c for c in moving if c not in used]:
        table.notes.append(f"Not parameters, as they change within a run: {table.shown(unused)}.")
    sources = [f"{table.source}, from line {table.lines[rows[0]]}" for rows in rows_of]

    def curves(across: int, up: int) -> Curves:
        x, y, places = table.numbers(across), table.numbers(up), zip(rows_of, sources, strict=True)
        runs = [read_curve(x[rows], y[rows], choices.branch, source) for rows, source in places]
        if unused and 0 < 2 * sum(len(grid) for grid, _ in runs) <= np.isfinite(y).sum():
            raise table.error(
                f"its runs hold several curves, which {table.shown(unused)} may tell apart. Give "
                "each curve its own name, in the column that you give with --run."
            )
        return Curves(runs, (table.label(across), table.label(up)))

    responses = [None if up in keys else curves(across, up) for across, up in axes]
    firsts = table.take(np.array([rows[0] for rows in rows_of]))
    return Runs(firsts, sorted(keys + still), responses)


def _runs(
    table: Table, keys: list[int], free: list[int], choices: Choices
) -> Int[np.ndarray, " rows"] | None:
    """Each row's run: as the `keys` name it, or else by its parameters, which hold still."""
    groups, parameters = table.given(groups=choices.groups), choices.chosen(table)
    if parameters and table.distinct(parameters) > len(table) / 2:
        return None
    if {*keys} - {*table.named(REPEAT), *groups}:
        # A name on a run's first row alone, as merged cells leave it, holds for the rows below.
        values = _values(table, keys + groups).ffill()
    else:
        free = [c for c in free if not table.is_named(c, f"{ID}|{NOTES}")]
        axes = [] if parameters else _likely_axes(table, free, choices)
        if axes is None or not (parameters := parameters or [c for c in free if c not in axes]):
            return None
        values = _values(table, keys + groups + parameters)
    return values.groupby(list(values), sort=False, dropna=False).ngroup().to_numpy()


def _likely_axes(table: Table, free: list[int], choices: Choices) -> list[int] | None:
    """The columns of x and y that were not given, where no column names the runs."""
    numeric = list(filter(table.is_numeric, free))
    needs_x, needs_y = choices.x is None, None in choices.outputs
    moving = [c for c in numeric if (table.cells[c][1:] != table.cells[c][:-1]).mean() >= 0.5]
    ys = table.named(RESPONSE, numeric) * needs_y
    whole, partial = (table.named(words, numeric) * needs_x + ys for words in (AXIS_WORD, AXIS))
    # Rows may be sorted by x, so a whole name says more than their order; `cure time` does not.
    tried = (whole, moving, partial) if len(ys) == needs_y else (moving,)
    return next((axes for axes in tried if len({*axes}) == needs_x + needs_y), None)


def _values(table: Table, columns: list[int]) -> pd.DataFrame:
    """Columns as numbers, so that 1 and 1.0 agree, or else as text; NaN where they are blank."""
    values = {
        column: np.where(table.holds(column, BLANK), np.nan, table.cells[column])
        if table.holds(column, TEXT).any()
        else table.numbers(column)
        for column in columns
    }
    return pd.DataFrame(values, index=range(len(table)))
