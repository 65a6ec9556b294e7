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
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.layout import Choices, Runs
from guidejax.readers.messages import refusal, warn
from guidejax.readers.parameters import design_values, file_columns
from guidejax.readers.table import Column, Columns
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
    is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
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
        outputs: The responses, in any layout. Each is a prefix, a column, or such as `"s21"`.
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
        raise refusal("Give --outputs in place of y and of response, not beside them.")
    if isinstance(outputs, Column):
        outputs = [name.strip() for name in _BETWEEN_OUTPUTS.split(str(outputs))]
    if not isinstance(parameters, Column | None):
        parameters = list(parameters)
    if not isinstance(response, Column | None):
        response = list(response)
    asked, is_wide = list(outputs or [y if response is None else response]), response is not None
    choices = Choices(
        asked, bool(outputs), parameters, categorical, groups, run, x, branch, is_wide
    )
    if Path(path).suffix.lower() != ".npz":
        runs = _read_runs(Path(path), curves, choices, options)
    elif any(choice is not None for choice in (response, groups, run, x, y, curves)):
        raise refusal(f"{path} holds arrays: choose only its parameters and its outputs.")
    else:
        runs = read_arrays(Path(path), choices)
    return as_dataset(runs, choices, grid, fill)


def _read_runs(path: Path, curves: FilePath | None, choices: Choices, options: FileOptions) -> Runs:
    """Find the layout, and read the runs in it."""
    if path.is_dir():
        if not (found := linked.parameter_file(path)):
            return linked.runs_in_files(path, choices, options)
        path, curves = found, curves or path
    table = sweeps.with_block_parameters(read_table(path, **options))
    if not any(table.names) and choices.parameters is None:
        raise table.error(
            "it has no header. Add a row of names, or give the columns' 0-based indexes with "
            "--parameters."
        )
    if not curves:
        table, choices = sweeps.with_column_parameters(table, choices)
        free, x = choices.free(table), choices.x
        has_prefix = any(wide.by_prefix(table, free, name) for name in choices.outputs)
        if choices.is_wide or has_prefix or (x is None and wide.is_wide(table, free)):
            return wide.read_wide(table, choices)
        keys = long.run_columns(table, choices.run)
        if keys or not any(table.holds(column, TEXT).any() for column in file_columns(table)):
            return long.read_long(table, keys, choices) or wide.read_wide(table, choices)
    # The sheet, lines and separator that were given are those of the first table only.
    shared = FileOptions(encoding=options.get("encoding"), decimal=options.get("decimal"))
    if (place := Path(curves or path.parent)).is_dir():
        return linked.curves_in_folder(table, path, place, choices, shared)
    return linked.curves_in_table(table, read_table(place, **shared), choices)
