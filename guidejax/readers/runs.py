"""Runs and designs, from the files in which users keep them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from guidejax.problem.dataset import Dataset
from guidejax.readers import linked, long, sweeps, wide
from guidejax.readers.arrays import read_arrays
from guidejax.readers.assembly import as_dataset
from guidejax.readers.cells import TEXT
from guidejax.readers.families import by_prefix, is_wide
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.forms import RunOptions, Runs
from guidejax.readers.messages import refusal, warn
from guidejax.readers.parameters import design_values, file_columns
from guidejax.readers.table import Column, Columns, Table
from guidejax.storage.files import FilePath

_BETWEEN_OUTPUTS = re.compile(r",(?!\d|[^(\[]*[)\]])")  # Not the commas in S1,1 or S(a,b).


def read_designs(path: FilePath, **options: Unpack[FileOptions]) -> pd.DataFrame:
    """Read a table of designs: every named column, for a model to match by name.

    `options` are `sheet`, `lines`, `separator`, `decimal` and `encoding`.
    """
    table = read_table(path, **options)
    if not any(table.names):
        raise table.error("it has no header. Add a first row with the parameters' names.")
    for note in table.notes:
        if note.startswith("Left out"):
            warn([], f"{table.source}: {note}")
    named = [c for c in table.columns if table.names[c] and c not in table.on_request]
    designs = design_values(table, named)
    # Whole numbers stay whole, because they may be a categorical parameter's labels.
    numbers = designs.select_dtypes(float)
    is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()  # A float holds them exactly.
    return designs.astype(dict.fromkeys(numbers.columns[is_whole], int))


def read_dataset(
    path: FilePath,
    *,
    parameters: Columns | None = None,
    outputs: str | Sequence[str] | None = None,
    response: Columns | None = None,
    categorical: Columns | None = None,
    groups: Column | None = None,
    run: Column | None = None,
    x: Column | None = None,
    y: Column | None = None,
    curves: FilePath | None = None,
    branch: str | None = None,
    grid: Any = None,
    fill: float | None = None,
    **options: Unpack[FileOptions],
) -> Dataset:
    """Read runs. `docs/files.md` describes the forms; `.notes` says what was left out.

    A column is given by name or 0-based index; several, as a list, `"a,b"` or `"first:last"`.

    Args:
        path: A table of runs, of points or of parameters, a simulator's sweep, a folder with one
            file a run, or an `.npz` archive.
        parameters: The columns that describe the design.
        outputs: The responses, in any form. Each is a prefix, a column, or such as `"s21"`.
            Several, or a lone number, make named responses.
        response: With one row a run, the curve's columns or their prefix.
        categorical: Parameters whose values are labels, though they may look like numbers.
        groups: The column that ties replicates together. By default, a specimen's ID does.
        run: The column that names each row's run, or its curve's file.
        x, y: The curve's columns, with one row a point or one file a run.
        curves: The folder of one file a run, or a second table that holds the curves.
        branch: Of a loop, keep `"loading"` or `"unloading"`, or sort `"all"` its points.
        grid: Resample the curves to these points, or to `"first:last:points"`; or a mapping
            of those by output.
        fill: The value beyond a curve's ends, such as 0 after fracture.
        options: `sheet`, `lines`, `separator`, `decimal` and `encoding`.
    """
    if outputs is not None and (y, response) != (None, None):
        raise refusal("With --outputs, give neither --y nor --response.")
    if isinstance(outputs, Column):
        outputs = [name.strip() for name in _BETWEEN_OUTPUTS.split(str(outputs))]
    run_options = RunOptions(
        outputs=list(outputs or [y if response is None else _reusable(response)]),
        outputs_given=bool(outputs),
        rows_are_runs=response is not None,
        parameters=_reusable(parameters),
        categorical=categorical,
        groups=groups,
        run=run,
        x=x,
        branch=branch,
    )
    if Path(path).suffix.lower() != ".npz":
        runs = _read_runs(Path(path), curves, run_options, options)
    elif any(option is not None for option in (response, groups, run, x, y, curves)):
        raise refusal(f"{path} holds arrays: choose only its parameters and its outputs.")
    else:
        runs = read_arrays(Path(path), run_options)
    return as_dataset(runs, run_options, grid, fill)


def _reusable(columns: Columns | None) -> Columns | None:
    """A generator or an array of columns as a list."""
    return columns if isinstance(columns, Column | None) else list(columns)


def _read_runs(
    path: Path, curves: FilePath | None, options: RunOptions, file_options: FileOptions
) -> Runs:
    """Find the form that the runs are in, and read them."""
    if path.is_dir():
        if not (found := linked.parameter_file(path)):
            return linked.runs_in_files(path, options, file_options)
        path, curves = found, curves or path
    table = sweeps.with_block_parameters(read_table(path, **file_options))
    if not any(table.names) and options.parameters is None:
        raise table.error(
            "it has no header. Add a row of names, or give the columns' 0-based indexes with "
            "--parameters."
        )
    if not curves and (runs := _runs_in_table(*sweeps.with_column_parameters(table, options))):
        return runs
    # The sheet, lines and separator that were given are those of the first table only.
    shared = FileOptions(encoding=file_options.get("encoding"), decimal=file_options.get("decimal"))
    if (place := Path(curves or path.parent)).is_dir():
        return linked.curves_in_folder(table, path, place, options, shared)
    return linked.curves_in_table(table, read_table(place, **shared), options)


def _runs_in_table(table: Table, options: RunOptions) -> Runs | None:
    """With one row a run or one row a point; None if the table names files that hold the curves."""
    columns = options.unassigned(table)
    if (
        options.rows_are_runs
        or any(by_prefix(table, columns, output) for output in options.outputs)
        or (options.x is None and is_wide(table, columns))
    ):
        return wide.read_wide(table, options)
    keys = long.run_columns(table, options.run)
    if not keys and any(table.holds(column, TEXT).any() for column in file_columns(table)):
        return None
    return long.read_long(table, keys, options) or wide.read_wide(table, options)
