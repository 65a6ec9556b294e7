"""Tables with one row a point, in which a run takes many rows."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from guidejax.readers.cells import BLANK, TEXT
from guidejax.readers.curves import X_NAME, X_WORD, Y_NAME, choose_axes, read_curve
from guidejax.readers.families import FEWEST_POINTS
from guidejax.readers.forms import Curves, RunOptions, Runs
from guidejax.readers.parameters import ID, NOTES, file_columns
from guidejax.readers.table import Column, Table

REPEAT = r"(rep(licate)?|repeat|batch|(random )?seed)( .*)?"  # IDs that several designs share.


def run_columns(table: Table, run: Column | None) -> list[int]:
    """The columns that say which run a row belongs to, if runs take several rows."""
    ids = [c for c in sorted({*table.named(ID), *file_columns(table)}) if table.names[c]]
    ids = [c for c in ids if 1 < len({*table.series[c].cells} - {""}) <= len(table) / FEWEST_POINTS]
    keys = list(dict.fromkeys([*(table.given(run=run) or ids), *table.stated]))
    return keys if table.count_distinct(keys) <= len(table) / 2 else []


def read_long(table: Table, keys: list[int], options: RunOptions) -> Runs | None:
    """The runs, which the `keys` may tell apart; None if the rows are not points."""
    given = table.given(x=options.x) + [c for y in options.outputs for c in table.given(y=y)]
    others = [column for column in options.unassigned(table) if column not in keys + given]
    if (run_of_row := _run_of_each_row(table, keys, others, options)) is None:
        if given and not options.outputs_given:
            raise table.error("name the curve's columns with --x and --y.")
        return None
    runs = _rows_of_each_run(table, run_of_row)
    parameters = options.parameter_columns(table)
    changes = _comparable(table, others + parameters).groupby(run_of_row).nunique() > 1
    moving = [column for column in others if changes[column].mean() > 0.5]  # In most runs.
    longest = table.take(max(runs, key=len))
    axes = [choose_axes(longest, table.numeric(moving), options.x, y) for y in options.outputs]
    used = {column for pair in axes for column in pair}
    still = [column for column in others if column not in (*moving, *used)]
    for column in parameters or [c for c in still if not table.is_named(c, NOTES)]:
        if changes[column].any():
            raise table.error(
                f"{table.shown([column])} changes within the run that starts here. Give each run "
                "its own name, or choose the --parameters.",
                runs[changes[column].argmax()][0],
            )
    table.notes.append(f"One row a point, in {table.shown(sorted(used))}.")
    if unused := [column for column in moving if column not in used]:
        table.notes.append(f"Not parameters, as they change within a run: {table.shown(unused)}.")
    responses = [
        None if y in keys else _curves(table, runs, (x, y), unused, options.branch) for x, y in axes
    ]
    return Runs(table.take(np.array([rows[0] for rows in runs])), sorted(keys + still), responses)


def _run_of_each_row(
    table: Table, keys: list[int], others: list[int], options: RunOptions
) -> Int[np.ndarray, " rows"] | None:
    """A number for each row's run: as the `keys` name it, or else by its parameters."""
    groups, parameters = table.given(groups=options.groups), options.parameter_columns(table)
    if parameters and table.count_distinct(parameters) > len(table) / 2:
        return None
    if {*keys} - {*table.named(REPEAT), *groups}:
        # A name on a run's first row alone, as merged cells leave it, holds for the rows below.
        values = _comparable(table, keys + groups).ffill()
    elif parameters := parameters or _likely_parameters(table, others, options):
        values = _comparable(table, keys + groups + parameters)
    else:
        return None
    return values.groupby(list(values), sort=False, dropna=False).ngroup().to_numpy()


def _likely_parameters(table: Table, columns: list[int], options: RunOptions) -> list[int]:
    """The columns but for x and y, if the names or the values show which those are."""
    columns = [column for column in columns if not table.is_named(column, f"{ID}|{NOTES}")]
    numeric = table.numeric(columns)
    needs_x, needs_y = options.x is None, None in options.outputs
    cells = {column: table.series[column].cells for column in numeric}
    guesses = [[c for c in numeric if (cells[c][1:] != cells[c][:-1]).mean() >= 0.5]]
    ys = table.named(Y_NAME, numeric) if needs_y else []
    if len(ys) == 1 or not needs_y:
        # Rows may be sorted by x, so the name `time` counts for more than their order.
        # A part of a name counts for less, since `cure time` is a parameter.
        whole, partial = (table.named(x, numeric) if needs_x else [] for x in (X_WORD, X_NAME))
        guesses = [whole + ys, *guesses, partial + ys]
    for axes in guesses:
        if len({*axes}) == needs_x + needs_y:
            return [column for column in columns if column not in axes]
    return []


def _rows_of_each_run(table: Table, run_of_row: Int[np.ndarray, " rows"]) -> list[np.ndarray]:
    order = np.argsort(run_of_row, kind="stable")
    runs = np.split(order, np.flatnonzero(np.diff(run_of_row[order])) + 1)
    if len(runs) > len(table) / 2:
        raise table.error(
            f"its {len(table):,} rows make {len(runs):,} runs, so they are not curves. Name the "
            "column that tells runs apart with --run, or the --parameters."
        )
    return runs


def _curves(
    table: Table,
    runs: list[np.ndarray],
    axes: tuple[int, int],
    unused: list[int],
    branch: str | None,
) -> Curves:
    x, y = map(table.numbers, axes)
    curves = [
        read_curve(x[rows], y[rows], branch, f"{table.source}, from line {table.lines[rows[0]]}")
        for rows in runs
    ]
    # If averaging has halved the points, a column that was left out may be a parameter.
    if unused and 0 < sum(len(grid) for grid, _ in curves) <= np.isfinite(y).sum() / 2:
        raise table.error(
            f"its runs hold several curves, which {table.shown(unused)} may tell apart. Give "
            "each curve its own name, in the column that you give with --run."
        )
    return Curves(curves, (table.title(axes[0]), table.title(axes[1])))


def _comparable(table: Table, columns: list[int]) -> pd.DataFrame:
    """Columns as numbers, so that 1 and 1.0 agree, or else as text; NaN where they are blank."""
    values = {
        column: np.where(table.holds(column, BLANK), np.nan, table.series[column].cells)
        if table.holds(column, TEXT).any()
        else table.numbers(column)
        for column in columns
    }
    return pd.DataFrame(values, index=range(len(table)))
