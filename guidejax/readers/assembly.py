"""Make a dataset of the runs that were read. Those that failed are counted and named."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import UNNAMED
from guidejax.problem.roles import SPECIMEN, Roles, take_groups
from guidejax.readers import parameters
from guidejax.readers.cells import UNIT
from guidejax.readers.curves import NO_CURVE
from guidejax.readers.forms import Curves, RunOptions, Runs
from guidejax.readers.messages import LONG_LIST, listed, warn, with_keywords
from guidejax.readers.parameters import ID
from guidejax.readers.resampling import on_one_grid
from guidejax.readers.table import Table

STATUS = "status|result|outcome"
FAILED = r"(?i)fail(ed|ure)?|error|crashed|diverged|aborted|not converged"

Rows = Bool[np.ndarray, " n"]


class _Response(NamedTuple):
    values: np.ndarray  # A curve or a number for each run, with NaN where the run lacks it.
    grid: np.ndarray | None  # A number has none.
    axes: tuple[str, str]

    @property
    def in_run(self) -> Rows:
        return np.isfinite(self.values if self.grid is None else self.values[:, 0])


def as_dataset(runs: Runs, options: RunOptions, grid: Any, fill: float | None) -> Dataset:
    """The runs that have every parameter and at least one response."""
    table, responses = runs.table, _responses(runs, options, grid, fill)
    finished = np.any([response.in_run for response in responses.values()], axis=0)
    candidates, done = _candidates(runs, options), table.take(finished)
    categorical = table.select(options.categorical, "categorical")
    columns = options.parameter_columns(table) or runs.parameters
    columns = columns or parameters.choose_parameters(done, candidates, categorical)
    designs = parameters.parameter_values(done, columns, categorical)
    kept = finished.copy()
    kept[finished] = designs.notna().all(axis=1)

    _warn_of(table, ~finished, "Left out {} as failed, for a missing or incomplete curve")
    _warn_of(table, finished & ~kept, "Left out {} as failed, for a missing parameter")
    for name, response in responses.items():
        _warn_of(table, kept & ~response.in_run, f"Kept {{}} without {name}")
    failed = _failed_designs(table.take(~finished), columns)
    roles = _with_groups(table.take(kept), designs.dropna().reset_index(drop=True), options)

    values: Any = {name: response.values[kept] for name, response in responses.items()}
    grids: Any = {name: r.grid for name, r in responses.items() if r.grid is not None}
    axes: Any = {name: response.axes for name, response in responses.items()}
    if len(values) == len(grids) == 1:  # A lone curve is a plain array, without a name.
        (values,), (grids,), (axes,) = values.values(), grids.values(), axes.values()
    data = Dataset(
        roles.designs,
        values,
        grids,
        parameters=None if options.parameters is None else list(roles.designs),
        groups=roles.groups,
        failed=failed,
        axes=axes,
        notes=map(with_keywords, table.notes + roles.notes),
    )
    if not options.outputs_given:
        data.notes += _offer_results(table, candidates, data, *responses)
    return data


def _responses(
    runs: Runs, options: RunOptions, grid: Any, fill: float | None
) -> dict[str, _Response]:
    """Each output by name. A run whose status says that it failed has none of them."""
    table, failed = runs.table, np.zeros(len(runs.table), bool)
    for column in table.named(STATUS, runs.candidates):
        failed |= [bool(re.fullmatch(FAILED, status)) for status in table.text(column)]
    responses = {}
    for output, found in zip(options.outputs, runs.responses, strict=True):
        curves, axes = found or _in_column(table, table.find(output, "outputs"), failed)
        curves = [NO_CURVE if lost else curve for curve, lost in zip(curves, failed, strict=True)]
        name = _name(output if options.outputs_given and not str(output).isdigit() else axes[1])
        if name in responses:
            raise table.error(f"two of --outputs would be named {name!r}.")
        known = (y[np.isfinite(y)] for _, y in curves)
        if options.outputs_given and {np.ptp(y) for y in known if len(y)} == {0}:
            # It never changes within a run, so it is a number.
            numbers = np.array([np.fmax.reduce(y, initial=np.nan) for _, y in curves])
            responses[name] = _Response(numbers, None, axes)
            continue
        points = grid.get(output, grid.get(name)) if isinstance(grid, Mapping) else grid
        source = f"{table.source}, {name}" if len(options.outputs) > 1 else table.source
        points, values = on_one_grid(replace(table, source=source), curves, points, fill)
        responses[name] = _Response(values, points, axes)
    return responses


def _in_column(table: Table, column: int, failed: Rows) -> Curves:
    """A number for each run, as a curve of one point."""
    if (numbers := parameters.column_numbers(table, column)) is None:
        numbers = table.numbers(column, skip=failed)
    numbers[np.isinf(numbers)] = np.nan
    return Curves([(np.zeros(1), number) for number in numbers[:, None]], ("", table.title(column)))


def _name(title: object) -> str:
    """A name that is easy to write in a requirement: `V(out) phase (deg)` gives `V_out_phase`."""
    without_unit = re.sub(rf"( [(\[][^(\[]*|[(\[]{UNIT})[)\]]$", "", str(title))
    return "_".join(re.findall(r"\w+", without_unit)).strip("_") or UNNAMED


def _candidates(runs: Runs, options: RunOptions) -> list[int]:
    """The columns that may be parameters, without the outputs, the runs' names and the groups."""
    outputs = [y for y, curves in zip(options.outputs, runs.responses, strict=True) if not curves]
    taken = runs.table.select(outputs, "outputs")
    taken += runs.table.given(run=options.run, groups=options.groups)
    return [column for column in runs.candidates if column not in taken]


def _failed_designs(table: Table, columns: list[int]) -> pd.DataFrame | None:
    try:
        return parameters.design_values(table, columns)
    except InputError:  # A failed run's cells may hold anything.
        return None


def _with_groups(table: Table, designs: pd.DataFrame, options: RunOptions) -> Roles:
    """The designs, and the labels that tie runs together: those given, or else a specimen's."""
    if given := table.given(groups=options.groups):
        return Roles(designs, parameters.design_values(table, given, given).iloc[:, 0], [])
    skipped = [column for column in table.named(SPECIMEN) if table.name(column) not in designs]
    if options.parameters is not None and not skipped:
        return Roles(designs, None, [])
    specimens = parameters.design_values(table, skipped[:1])
    roles = take_groups(pd.concat([specimens, designs], axis=1), None, guess=True)
    return roles._replace(designs=designs.filter(roles.designs.columns))


def _offer_results(table: Table, columns: list[int], data: Dataset, curve: str) -> tuple[str, ...]:
    """A note on how to ask for the columns of numbers that did not become parameters."""
    measured = [table.name(c) for c in table.numeric(columns) if not table.is_named(c, ID)]
    results = [name for name in measured if name not in data.designs]
    note = f"To predict {listed(results)} too, give --outputs {','.join([curve, *results])!r}."
    return (with_keywords(note),) if results else ()


def _warn_of(table: Table, rows: Rows, sentence: str) -> None:
    """Count these runs, if there are any, and name them by their ID or by what they state."""
    if not rows.any():
        return
    some = table.take(rows)
    names = [f"{table.row_word} {line}" for line in some.lines]
    if ids := table.named(ID) + parameters.file_columns(table):
        names = [f"{run} ({line})" for run, line in zip(some.text(min(ids)), names, strict=True)]
    elif table.stated:
        pairs = (f"{table.name(column)}=" + some.text(column) for column in table.stated)
        names = list(map(" ".join, zip(*pairs, strict=True)))
    count = f"{len(some):,} of {len(table):,} runs"
    warn(table.notes, f"{sentence.format(count)}: {listed(names, LONG_LIST)}.")
