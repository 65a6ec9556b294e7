"""Make a dataset of the runs that were read. Those that failed are counted and named."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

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
from guidejax.readers.layout import Choices, Curves, Runs
from guidejax.readers.messages import listed, warn, with_keywords
from guidejax.readers.parameters import ID
from guidejax.readers.resampling import on_one_grid
from guidejax.readers.table import Table

FAILED = r"(?i)fail(ed|ure)?|error|crashed|diverged|aborted|not converged"


def as_dataset(runs: Runs, choices: Choices, grid: Any, fill: float | None) -> Dataset:
    """The runs that have every parameter and at least one response."""
    table = runs.table
    values, grids, axes = _responses(runs, choices, grid, fill)
    has = {name: np.isfinite(own.reshape(len(own), -1)[:, 0]) for name, own in values.items()}
    finished = np.any([*has.values()], axis=0)

    numbers = [y for y, own in zip(choices.outputs, runs.responses, strict=True) if own is None]
    taken = table.select(numbers, "outputs") + table.given(run=choices.run, groups=choices.groups)
    free, done = [c for c in runs.candidates if c not in taken], table.take(finished)
    labelled = table.select(choices.categorical, "categorical")
    columns = choices.chosen(table) or runs.parameters or parameters.choose(done, free, labelled)
    designs = parameters.parameter_values(done, columns, labelled).set_index(finished.nonzero()[0])
    kept = np.isin(np.arange(len(table)), designs.dropna().index)
    _warn_of(table, ~finished, "Left out {} as failed, for a missing or incomplete curve")
    _warn_of(table, finished & ~kept, "Left out {} as failed, for a missing parameter")
    for name, has_it in has.items():
        _warn_of(table, kept & ~has_it, f"Kept {{}} without {name}")
    failures = None
    with suppress(InputError):  # A failed run's cells may hold anything.
        failures = parameters.design_values(table.take(~finished), columns)

    def lone_or_named(by_name: dict[str, Any]) -> Any:
        return next(iter(by_name.values())) if len(values) == len(grids) == 1 else by_name

    roles = _roles(table.take(kept), designs.dropna().reset_index(drop=True), choices)
    data = Dataset(
        roles.designs,
        lone_or_named({name: own[kept] for name, own in values.items()}),
        lone_or_named(grids),
        parameters=None if choices.parameters is None else list(roles.designs),
        groups=roles.groups,
        failed=failures,
        axes=lone_or_named(axes),
        notes=map(with_keywords, table.notes + roles.notes),
    )
    if not choices.are_named:
        data.notes += _offer_results(table, free, data, *values)
    return data


def _offer_results(table: Table, free: list[int], data: Dataset, curve: str) -> tuple[str, ...]:
    """A note on how to ask for the columns of numbers that did not become parameters."""
    measured = [table.name(c) for c in free if table.is_numeric(c) and not table.is_named(c, ID)]
    results = [name for name in measured if name not in data.designs]
    note = f"To predict {listed(results)} too, give --outputs {','.join([curve, *results])!r}."
    return (with_keywords(note),) if results else ()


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
            raise table.error(f"two of --outputs would be named {name!r}.")
        axes[name], known = titles, (y[np.isfinite(y)] for _, y in curves)
        if choices.are_named and {np.ptp(y) for y in known if len(y)} == {0}:
            values[name] = np.array([np.fmax.reduce(y, initial=np.nan) for _, y in curves])
        else:
            points = grid.get(output, grid.get(name)) if isinstance(grid, Mapping) else grid
            about = (
                replace(table, source=f"{table.source}, {name}") if choices.outputs[1:] else table
            )
            grids[name], values[name] = on_one_grid(about, curves, points, fill)
    return values, grids, axes


def _in_column(table: Table, column: int, failed: Bool[np.ndarray, " n"]) -> Curves:
    """A number for each run, as a curve of one point."""
    if (numbers := parameters.column_numbers(table, column)) is None:
        numbers = table.numbers(column, skip=failed)
    numbers[np.isinf(numbers)] = np.nan
    return Curves([(np.zeros(1), number) for number in numbers[:, None]], ("", table.label(column)))


def _name(title: object) -> str:
    """A name that is easy to write in a requirement: `V(out) phase (deg)` gives `V_out_phase`."""
    words = re.findall(r"\w+", re.sub(rf"( [(\[][^(\[]*|[(\[]{UNIT})[)\]]$", "", str(title)))
    return "_".join(words).strip("_") or UNNAMED


def _roles(table: Table, designs: pd.DataFrame, choices: Choices) -> Roles:
    """The designs, and the labels that tie runs together: those given, or else a specimen's."""
    if given := table.given(groups=choices.groups):
        return Roles(designs, parameters.design_values(table, given, given).iloc[:, 0], [])
    skipped = [column for column in table.named(SPECIMEN) if table.name(column) not in designs]
    if choices.parameters is not None and not skipped:
        return Roles(designs, None, [])
    specimens = parameters.design_values(table, skipped[:1])
    roles = take_groups(pd.concat([specimens, designs], axis=1), None, guess=True)
    return roles._replace(designs=designs.filter(roles.designs.columns))


def _warn_of(table: Table, rows: Bool[np.ndarray, " n"], sentence: str) -> None:
    """Count and name these runs, if there are any."""
    if len(some := table.take(rows)):
        names = np.array([f"{table.row_word} {line}" for line in some.lines], object)
        for column in sorted(table.named(ID) + parameters.file_columns(table))[:1]:
            names = some.text(column) + " (" + names + ")"
        count = f"{len(some):,} of {len(table):,} runs"
        warn(table.notes, f"{sentence.format(count)}: {listed(names, 20)}.")
