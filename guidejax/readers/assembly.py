"""Make a dataset of the runs that were read. Those that failed are counted and named."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.dataset import Dataset
from guidejax.problem.responses import UNNAMED
from guidejax.problem.roles import SPECIMEN, take_groups
from guidejax.readers import parameters
from guidejax.readers.cells import UNIT
from guidejax.readers.curves import NO_CURVE
from guidejax.readers.layout import Choices, Curves, Runs
from guidejax.readers.messages import listed, option, warn
from guidejax.readers.resampling import is_rare, on_one_grid
from guidejax.readers.table import Table

FAILED = r"(?i)fail(ed|ure)?|error|crashed|diverged|aborted|not converged"


def as_dataset(runs: Runs, choices: Choices, grid: Any, fill: float | None) -> Dataset:
    table = runs.table
    values, grids, axes = _responses(runs, choices, grid, fill)
    has = pd.DataFrame({n: np.isfinite(v).reshape(len(v), -1).all(1) for n, v in values.items()})
    for name, own in values.items():
        own[~has[name]] = np.nan
    finished = has.any(axis=1).to_numpy()
    numbers = [y for y, own in zip(choices.outputs, runs.responses, strict=True) if own is None]
    taken = table.select(numbers, "outputs") + table.given(run=choices.run, groups=choices.groups)
    free = [column for column in runs.candidates if column not in taken]
    designs, columns, groups = _designs(table.take(finished), free, choices)
    complete, kept = designs.notna().all(axis=1).to_numpy(), finished.copy()
    kept[finished] = complete
    _warn_of(table, ~finished, "Left out {} as failed, for a missing or incomplete curve")
    _warn_of(table, finished & ~kept, "Left out {} as failed, for a missing parameter")
    for name in has:
        _warn_of(table, kept & ~has[name], f"Kept {{}} without {name}")
    failures = None
    with suppress(InputError):  # A failed run's cells may hold anything.
        failures = parameters.design_values(table.take(~finished), columns)
    by_name: list[Any] = [{name: own[kept] for name, own in values.items()}, grids, axes]
    if len(values) == len(grids) == 1:  # A lone curve needs no name.
        by_name = [next(iter(each.values())) for each in by_name]
    data = Dataset(
        designs[complete],
        *by_name[:2],
        parameters=None if choices.parameters is None else list(designs),
        groups=None if groups is None else np.asarray(groups)[complete],
        failed=failures,
        axes=by_name[2],
        notes=table.notes,
    )
    if results := [name for name in designs if name not in data.designs]:
        both = ",".join([*(map(str, choices.outputs) if choices.are_named else values), *results])
        data.notes += (f"To predict them too, give {option('outputs')} {both!r}.",)
    return data


def _responses(
    runs: Runs, choices: Choices, grid: Any, fill: float | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], dict[str, tuple[str, str]]]:
    """By name: each response's values, with NaN where a run lacks them; its grid; its titles."""
    table, failed = runs.table, np.zeros(len(runs.table), bool)
    for column in table.named("status|result|outcome", runs.candidates):
        failed |= [bool(re.fullmatch(FAILED, status)) for status in table.text(column)]
    values, grids, axes = {}, {}, {}
    for output, found in zip(choices.outputs, runs.responses, strict=True):
        every, titles = found or _in_column(table, table.find(output, "outputs"), failed)
        curves = [NO_CURVE if lost else curve for curve, lost in zip(every, failed, strict=True)]
        name = _name(output if choices.are_named and not str(output).isdigit() else titles[1])
        if name in values:
            raise table.error(f"two of {option('outputs')} would be named {name!r}.")
        axes[name], known = titles, (y[np.isfinite(y)] for _, y in curves)
        if choices.are_named and not any(len(y) and np.ptp(y) for y in known):
            values[name] = np.array([np.fmax.reduce(y, initial=np.nan) for _, y in curves])
        else:
            own = grid.get(output, grid.get(name)) if isinstance(grid, Mapping) else grid
            source = f"{table.source}, {name}" if choices.outputs[1:] else table.source
            grids[name], values[name] = on_one_grid(source, curves, own, fill, table.notes)
    return values, grids, axes


def _in_column(table: Table, column: int, failed: np.ndarray) -> Curves:
    """A number for each run, as a curve of one point."""
    if (numbers := parameters.column_numbers(table, column)) is None:
        numbers = table.numbers(column, skip=failed)
    return Curves([(np.zeros(1), number) for number in numbers[:, None]], ("", table.label(column)))


def _name(title: object) -> str:
    """A name that is easy to write in a requirement: `V(out) phase (deg)` gives `V_out_phase`."""
    words = re.findall(r"\w+", re.sub(rf"( [(\[][^(\[]*|[(\[]{UNIT})[)\]]$", "", str(title)))
    return "_".join(words).strip("_") or UNNAMED


def _designs(
    table: Table, free: list[int], choices: Choices
) -> tuple[pd.DataFrame, list[int], Any]:
    """The parameters' values and their columns, and any labels that tie the runs together."""
    labelled = table.select(choices.categorical, "categorical")
    columns = choices.chosen(table) or (
        free if table.row_word == "index" else parameters.choose_parameters(table, free, labelled)
    )
    if not columns:
        raise table.error(f"found no parameters. Name them with {option('parameters')}.")
    designs = parameters.design_values(table, columns, labelled)
    for column, name in zip(columns, designs, strict=True):
        if designs[name].dtype == object and column not in labelled:
            if table.is_numeric(column):
                table.numbers(column, f" If these are labels, use {option('categorical')}.")
            designs[name] = parameters.one_spelling(table, designs[name])
        if (gaps := designs[name].isna().sum()) and not is_rare(gaps, len(designs)):
            raise table.error(
                f"{name!r} has no value in {gaps:,} of {len(designs):,} runs. Fill it in, or leave "
                f"it out with {option('parameters')}."
            )
    if given := table.given(groups=choices.groups):
        return designs, columns, parameters.design_values(table, given, given).iloc[:, 0]
    specimens = parameters.design_values(table, sorted({*table.named(SPECIMEN)} - {*columns})[:1])
    roles = take_groups(pd.concat([specimens, designs], axis=1), None, guess=True)
    table.notes.extend(roles.notes)
    if choices.parameters is None:
        designs = designs[[name for name in designs if name in roles.designs]]
    return designs, columns, roles.groups


def _warn_of(table: Table, rows: Any, sentence: str) -> None:
    """Count and name these runs, if there are any."""
    if len(some := table.take(np.asarray(rows))):
        names = np.array([f"{table.row_word} {line}" for line in some.lines], object)
        for column in sorted(table.named(parameters.ID) + parameters.file_columns(table))[:1]:
            names = some.text(column) + " (" + names + ")"
        count = f"{len(some):,} of {len(table):,} runs"
        warn(table.notes, f"{sentence.format(count)}: {listed(names, 20)}.")
