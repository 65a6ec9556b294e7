"""Runs and designs, from the files in which users keep them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset
from guidejax.readers import linked, long, sweeps, wide
from guidejax.readers import parameters as columns
from guidejax.readers.arrays import read_arrays
from guidejax.readers.cells import TEXT
from guidejax.readers.curves import NO_CURVE
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.layout import Choices, Runs
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.quantities import to_one_unit
from guidejax.readers.resampling import is_rare, on_one_grid
from guidejax.readers.table import Column, Columns
from guidejax.storage.files import FilePath

FAILED = r"(?i)fail(ed|ure)?|error|crashed|diverged|aborted|not converged"
ONE_OUTPUT = f"A dataset holds one response, so give {option('outputs')} one name."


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
    return columns.design_values(table, named)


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
        outputs: The one response to read, in any layout: a prefix, a column, or such as `"s21"`.
        response: With one row a run, the curve's columns or their prefix.
        categorical: Parameters whose values are labels, though they may look like numbers.
        groups: The column that ties replicates together. By default, a specimen's ID does.
        run: The column that names each row's run, or its curve's file.
        x, y: The curve's columns, with one row a point or one file a run.
        curves: The folder of one file a run, or a second table that holds the curves.
        branch: Of a loop, keep `"loading"` or `"unloading"`, or sort `"all"` its points.
        grid: Resample the curves to these points, or to `"first:last:points"`.
        fill: The value beyond a curve's ends, such as 0 after fracture.
        options: `sheet`, `lines`, `separator`, `decimal` and `encoding`.
    """
    if outputs is not None:
        names = [outputs] if isinstance(outputs, str | int) else list(outputs)
        if len(names) != 1 or (y, response) != (None, None):
            raise InputError(f"{ONE_OUTPUT} It takes the place of y and of response.")
        y = names[0]
    if not isinstance(parameters, Column | None):
        parameters = list(parameters)
    choices = Choices(parameters, response, groups, run, x, y, branch)
    is_archive = Path(path).suffix.lower() == ".npz"
    if is_archive and any(choice is not None for choice in (response, groups, run, x, y, curves)):
        raise InputError(f"{path} holds arrays, so it has no columns to choose but parameters.")
    try:
        runs = (
            read_arrays(Path(path), branch)
            if is_archive
            else _read_runs(Path(path), curves, choices, options)
        )
    except InputError as error:
        if outputs is not None and "," in str(y):
            raise InputError(f"{error} {ONE_OUTPUT}") from None
        raise
    return _dataset(runs, choices, categorical, grid, fill)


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
            f"{option('parameters')}."
        )
    if not curves:
        table, choices = sweeps.with_column_parameters(table, choices)
        free, x, y = choices.free(table), choices.x, choices.y
        is_wide = x is None and wide.is_wide(table, free)
        if y is not None and (is_wide or wide.by_prefix(wide.families(table, table.columns), y)):
            choices = choices._replace(response=y)
        if is_wide or choices.response is not None:
            return wide.read_wide(table, choices)
        keys = long.run_columns(table, choices.run)
        if keys and table.distinct(keys) <= len(table) / 2:
            return long.read_long(table, keys, choices)
        if not any(table.holds(column, TEXT).any() for column in columns.file_columns(table)):
            if (x, y) != (None, None) or (free[2:] and long.find_axes(table, free, x, y)):
                return long.read_long(table, keys, choices)
            return wide.read_wide(table, choices)
    # The sheet, lines and separator that were given are those of the first table only.
    shared = FileOptions(encoding=options.get("encoding"), decimal=options.get("decimal"))
    if (place := Path(curves or path.parent)).is_dir():
        return linked.curves_in_folder(table, path, place, choices, shared)
    return linked.curves_in_table(table, read_table(place, **shared), choices)


def _dataset(
    runs: Runs, choices: Choices, categorical: Columns | None, grid: Any, fill: float | None
) -> Dataset:
    """The runs that have a whole curve and every parameter; the rest are counted and named."""
    table, curves = runs.table, runs.curves
    taken = table.given(run=choices.run, groups=choices.groups)
    free = [column for column in runs.candidates if column not in taken]
    for column in table.named("status|result|outcome", free):
        failed = pd.Series(table.text(column)).str.fullmatch(FAILED)
        curves = [NO_CURVE if lost else curve for curve, lost in zip(curves, failed, strict=True)]
    grid, responses = on_one_grid(table.source, curves, grid, fill, table.notes)
    if not (whole := np.isfinite(responses).all(1)).any():
        raise table.error(f"no run has a curve from {grid[0]:g} to {grid[-1]:g}.")

    labelled = [] if categorical is None else table.select(categorical, "categorical")
    for column in sorted({*table.stated} & {*(choices.chosen(table) or free)} - {*labelled}):
        to_one_unit(table, column)
    finished = table.take(whole)
    chosen = (
        choices.chosen(table)
        or runs.known_parameters
        or columns.choose_parameters(finished, free, labelled)
    )
    if not chosen:
        raise table.error(f"found no parameters. Name them with {option('parameters')}.")
    designs = columns.parameter_values(finished, chosen, labelled)
    for name, gaps in designs.isna().sum().items():
        if gaps and not is_rare(gaps, len(designs)):
            raise table.error(
                f"{name!r} has no value in {gaps:,} of {len(designs):,} runs. Fill it in, or leave "
                f"it out with {option('parameters')}."
            )
    complete = designs.notna().all(axis=1).to_numpy()
    kept, names = np.flatnonzero(whole)[complete], columns.run_names(table)
    for lost, cause in (
        (names[~whole], "a missing or incomplete curve"),
        (names[whole][~complete], "a missing parameter"),
    ):
        if len(lost):
            count = f"{len(lost):,} of {len(table):,} runs"
            warn(table.notes, f"Left out {count} as failed, for {cause}: {listed(lost, 20)}.")
    failures = None
    with suppress(InputError):  # A failed run's cells may hold anything.
        failures = None if whole.all() else columns.design_values(table.take(~whole), chosen)
    groups = columns.specimen_groups(table.take(kept), choices.groups, chosen)
    return Dataset(
        designs[complete],
        responses[kept],
        grid,
        parameters=None if choices.parameters is None else list(designs),
        groups=groups,
        failed=failures,
        notes=table.notes,
    )
