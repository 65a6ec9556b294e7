"""Runs and designs, from the files in which users keep them."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset
from guidejax.readers import linked, long, wide
from guidejax.readers.arrays import read_arrays
from guidejax.readers.cells import TEXT
from guidejax.readers.curves import NO_CURVE, Curve
from guidejax.readers.finder import FileOptions, read_table
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.parameters import (
    ID,
    choose_parameters,
    design_values,
    file_columns,
    likely_parameters,
    parameter_values,
    replicate_groups,
)
from guidejax.readers.resampling import is_rare, on_one_grid
from guidejax.readers.table import Column, Columns, Table
from guidejax.storage.files import FilePath

FAILED = r"(?i)fail(ed|ure)?|error|crashed|diverged|aborted|not converged"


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
    return design_values(table, filter(table.names.__getitem__, table.columns))


def read_dataset(
    path: FilePath,
    *,
    parameters: Columns | None = None,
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
        path: A table with one row a run or one row a point, a table of parameters, a folder that
            holds such a table and its curves, or an `.npz` archive.
        parameters: The columns that describe the design.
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
    path = Path(path)
    if path.suffix.lower() == ".npz":
        if any(choice is not None for choice in (response, categorical, groups, run, x, y, curves)):
            raise InputError(f"{path} holds arrays, so it has no columns to choose but parameters.")
        return _from_arrays(path, parameters, branch, grid, fill)
    if path.is_dir():
        path, curves = linked.parameter_file(path), curves or path
    table = read_table(path, **options)
    if not any(table.names) and parameters is None:
        raise table.error(
            "it has no header. Add a row of names, or give the columns' 0-based indexes with "
            f"{option('parameters')}."
        )
    chosen = None if parameters is None else table.select(parameters, "parameters")
    labelled = [] if categorical is None else table.select(categorical, "categorical")
    grouping = None if groups is None else table.find(groups, "groups")
    free = [column for column in table.columns if column not in (chosen or ())]
    if y is not None and wide.by_prefix(wide.families(table, free), y):
        response = y
    layout = (
        "linked" if curves else "wide" if response is not None else _layout(table, free, run, x, y)
    )

    if layout == "wide":
        free, found = _read_wide(
            table, [c for c in free if c != grouping], chosen, response, x, branch
        )
    elif layout == "long":
        keys = long.run_columns(table, run)
        keys += [] if grouping in (None, *keys) else [table.find(groups or 0, "groups")]
        table, free, found = long.read_long(table, keys, chosen, x, y, branch, grouping)
    else:
        place = Path(curves or path.parent)
        # The sheet, lines and separator that were given are those of the first table only.
        shared = FileOptions(encoding=options.get("encoding"), decimal=options.get("decimal"))
        if place.is_dir():
            found = linked.curves_in_folder(table, path, place, run, (x, y), branch, shared)
        else:
            found = linked.curves_in_table(table, read_table(place, **shared), run, (x, y), branch)
    naming = None if run is None else table.find(run, "run")
    free = [column for column in free if column not in (naming, grouping)]

    for column in table.named("status|result|outcome", free):
        failed = pd.Series(table.cells[:, column]).str.fullmatch(FAILED)
        found = [NO_CURVE if lost else curve for curve, lost in zip(found, failed, strict=True)]
    points, responses = on_one_grid(table.source, found, grid, fill, table.notes)
    whole = np.isfinite(responses).all(1)
    if chosen is None and whole.any():
        chosen = choose_parameters(table.take(whole), free, labelled)
        if not chosen:
            raise table.error(f"found no parameters. Name them with {option('parameters')}.")
    designs = parameter_values(table.take(whole), chosen or [], labelled, table.notes)
    designs = designs.set_axis(np.flatnonzero(whole)).reindex(range(len(table)))
    names = [f"line {line}" for line in table.lines]
    for column in sorted(table.named(ID) + file_columns(table))[:1]:
        names = [f"{cell} ({name})" for cell, name in zip(table.text(column), names, strict=True)]
    failed_designs = None
    with suppress(InputError):  # A failed run's cells may hold anything.
        failed_designs = None if whole.all() else design_values(table.take(~whole), chosen or [])
    tied = replicate_groups(table, grouping, chosen) if chosen else None
    return _dataset(
        table.source,
        designs,
        failed_designs,
        responses,
        points,
        names,
        table.notes,
        tied,
        is_named=parameters is not None,
    )


def _layout(
    table: Table, free: list[int], run: Column | None, x: Column | None, y: Column | None
) -> str:
    has_axes = x is not None or y is not None
    if not has_axes and wide.is_wide(table, free):
        return "wide"
    keys = long.run_columns(table, run)
    if keys and table.distinct(keys) <= len(table) / 2:
        return "long"
    if any(table.holds(column, TEXT).any() for column in file_columns(table)):
        return "linked"
    return "long" if has_axes or (free[2:] and long.find_axes(table, free, x, y)) else "wide"


def _read_wide(
    table: Table,
    free: list[int],
    chosen: list[int] | None,
    response: Columns | None,
    x: Column | None,
    branch: str | None,
) -> tuple[list[int], list[Curve]]:
    if chosen is not None and response is None and not wide.is_wide(table, free):
        ids = [column for column in table.named(ID) if table.names[column]]
        response = [c for c in free if table.is_numeric(c) and c not in ids] or None
    rest, found = wide.read_wide(table, free, response, x, branch)
    if chosen is None:
        likely, start = likely_parameters(table, rest), min({*free} - {*rest})
        after = [column for column in likely if column > start and table.is_numeric(column)]
        if after and likely[0] < start:
            raise table.error(
                f"{table.shown(after)}, past the start of the curve, could be parameters or "
                f"results. Name the parameters with {option('parameters')}."
            )
    return rest, found


def _from_arrays(
    path: Path, parameters: Columns | None, branch: str | None, grid: Any, fill: float | None
) -> Dataset:
    notes: list[str] = []
    designs, found = read_arrays(path, branch, notes)
    if parameters is not None:
        nothing = np.empty(0)
        header = Table(str(path), list(designs), [], nothing, nothing, nothing, notes)
        designs = designs.iloc[:, header.select(parameters, "parameters")]
    points, responses = on_one_grid(str(path), found, grid, fill, notes)
    names = [f"index {index}" for index in range(len(designs))]
    failed = designs[~np.isfinite(responses).all(1)]
    return _dataset(
        str(path), designs, failed, responses, points, names, notes, is_named=parameters is not None
    )


def _dataset(
    source: str,
    designs: pd.DataFrame,
    failed: pd.DataFrame | None,
    responses: np.ndarray,
    grid: np.ndarray,
    names: list[str],
    notes: list[str],
    groups: np.ndarray | None = None,
    *,
    is_named: bool,
) -> Dataset:
    """The runs that have a whole curve and every parameter; the rest are counted and named."""
    whole = np.isfinite(responses).all(1)
    if not whole.any():
        raise InputError(f"{source}: no run has a curve from {grid[0]:g} to {grid[-1]:g}.")
    for name, gaps in designs[whole].isna().sum().items():
        if gaps and not is_rare(gaps, whole.sum()):
            raise InputError(
                f"{source}: {name!r} has no value in {gaps:,} of {whole.sum():,} runs. Fill it in, "
                f"or leave it out with {option('parameters')}."
            )
    stated = designs.notna().all(axis=1).to_numpy()
    for lost, cause in (
        (~whole, "a missing or incomplete curve"),
        (whole & ~stated, "a missing parameter"),
    ):
        if lost.any():
            which = listed(np.array(names)[lost], 20)
            warn(
                notes,
                f"Left out {lost.sum():,} of {len(lost):,} runs as failed, for {cause}: {which}.",
            )
    kept = whole & stated
    groups = None if groups is None else groups[kept]
    return Dataset(
        designs[kept],
        responses[kept],
        grid,
        parameters=list(designs) if is_named else None,
        groups=groups,
        failed=failed,
        notes=notes,
    )
