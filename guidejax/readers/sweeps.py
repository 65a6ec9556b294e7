"""Sweeps as simulators write them.

A block, a column or a file of numbers comes with `name=value` text. Each name whose value varies
becomes a column, which leaves an ordinary table.
"""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Int

from guidejax.errors import InputError
from guidejax.problem.responses import UNNAMED
from guidejax.readers.curves import X_WORD
from guidejax.readers.families import is_wide
from guidejax.readers.forms import RunOptions
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed
from guidejax.readers.statements import statements, subject, varying_names
from guidejax.readers.table import Series, Table, as_series, end_to_end, is_named

SURELY_X = rf"({X_WORD}0?|f)( \w{{1,3}})?"  # With a unit at most: `cure time` is a parameter.

Stated = dict[str, str]  # Values by name.


def with_stated(table: Table, runs: list[Stated], run_of_row: Int[np.ndarray, " rows"]) -> Table:
    """The table with a column for each name that varies among the runs."""
    names = [name for name in varying_names(runs) if name not in table.names]
    require_within(table.source, len(table) * len(names), "cells")
    columns = (as_series(name, [run.get(name, "") for run in runs]) for name in names)
    return table.extended([series.take(run_of_row)._replace(is_stated=True) for series in columns])


def with_block_parameters(table: Table) -> Table:
    """Give each row what the lines above its block state. An empty block gets a blank row."""
    blocks, starts = _stated_by_block(table)
    block_of_row = np.searchsorted(starts, table.lines, "right") - 1
    if all(blocks[block] == blocks[block_of_row[0]] for block in np.unique(block_of_row)):
        return table
    empty = np.setdiff1d(np.arange(len(blocks)), block_of_row)
    blanks = as_series("", [""] * len(empty))
    series = [end_to_end(column, [column, blanks]) for column in table.series]
    table = replace(table, series=series, lines=np.append(table.lines, np.take(starts, empty)))
    return with_stated(table, blocks, np.append(block_of_row, empty))


def _stated_by_block(table: Table) -> tuple[list[Stated], list[int]]:
    """What holds in each block, and the line where it starts. A value holds until the next."""
    remarks = [(line, statements(text)) for line, text in table.remarks]
    # A name that is not stated above the first block is part of some block's footer.
    names = {name for line, stated in remarks if line < table.lines[0] for name in stated}
    blocks: list[Stated] = [{}]
    starts, stated_anew = [0], set[str]()
    for line, stated in remarks:
        stated = {name: value for name, value in stated.items() if name in names}
        has_rows = np.ptp(np.searchsorted(table.lines, [starts[-1], line])) > 0
        if stated and (has_rows or stated_anew & stated.keys()):
            blocks.append(dict(blocks[-1]))
            starts.append(line)
            stated_anew = set()
        blocks[-1] |= stated
        stated_anew |= stated.keys()
    return blocks, starts


def with_column_parameters(table: Table, options: RunOptions) -> tuple[Table, RunOptions]:
    """Stack the columns that are different runs, as `loss - slot=1` and `loss - slot=2` are."""
    in_header = [statements(name) for name in table.names]
    varying = dict.fromkeys(varying_names(in_header))
    stated = {
        column: {name: value for name, value in values.items() if name in varying}
        for column, values in enumerate(in_header)
        if values.keys() & varying.keys()
    }
    shared = [c for c in table.columns if c not in stated and c not in table.on_request]
    if not varying or is_wide(table, shared):
        return table, options
    x = _name_of_x(table, shared, list(varying), options)
    if list(varying) == [x]:  # The header holds only x, so each row is a run already.
        return table, options._replace(x=None)
    outputs = [_name_when_stacked(table, output) for output in options.outputs]
    options = options._replace(outputs=outputs, x=None if x in varying else x, rows_are_runs=False)
    return _stacked(table, shared, _columns_by_run(table, stated, x), x), options


def _name_of_x(table: Table, shared: list[int], varying: list[str], options: RunOptions) -> str:
    """Either a column is x, or one of the names that vary along the header."""
    if options.x is not None:
        stated = [name for name in varying if name.casefold() == str(options.x).casefold()]
        return stated[0] if stated else table.names[table.find(options.x, "x")]
    # The parameters may be among the stated names, which are not columns yet.
    header = replace(table, series=[*table.series, *(as_series(name, []) for name in varying)])
    parameters = options.parameter_columns(header)
    columns = [table.names[c] for c in table.numeric(shared) if c not in parameters]
    if len(named := [name for name in columns + varying if is_named(name, SURELY_X)]) == 1:
        return named[0]
    if len(varying) == 1 and (len(columns) != 1 or (varying == ["t"] and not named)):
        return varying[0]
    if len(varying) > 1 and len(columns) == 1 and not named:
        return columns[0]
    raise table.error(
        f"any of {listed(map(repr, columns + varying))} could be x. Name it with --x."
    )


def _name_when_stacked(table: Table, output: Any) -> Any:
    """An output that picks columns of the file becomes their subject. Any other stays as it is."""
    with suppress(InputError):
        subjects = {subject(table.names[c]) or UNNAMED for c in table.select(output, "y")}
        if len(subjects) == 1:
            return subjects.pop()
    return output


def _columns_by_run(
    table: Table, stated: dict[int, Stated], x: str
) -> dict[tuple, dict[str, Series]]:
    """For the pairs that each run states, its columns by subject. A stated x stays in the name."""
    runs: dict[tuple, dict[str, Series]] = defaultdict(dict)
    for column, values in stated.items():
        run = runs[tuple(pair for pair in values.items() if pair[0] != x)]
        name = subject(table.names[column]) or UNNAMED
        name += f" {x}='{values[x]}'" if x in values else ""
        if name in run:
            raise table.error(f"several columns are headed like {table.shown([column])}. Keep one.")
        run[name] = table.series[column]._replace(name=name)
    return runs


def _stacked(
    table: Table, shared: list[int], runs: dict[tuple, dict[str, Series]], x: str
) -> Table:
    """The runs one below another, with the shared columns repeated for each."""
    responses = {name: series for run in runs.values() for name, series in run.items()}
    require_within(table.source, len(runs) * len(table) * (len(shared) + len(responses)), "cells")
    repeated = [table.series[c]._replace(is_stated=table.names[c] != x) for c in shared]
    stacked = replace(table, series=repeated).take(np.tile(np.arange(len(table)), len(runs)))
    blanks = as_series("", [""] * len(table))
    series = [
        end_to_end(s, [run.get(s.name, blanks) for run in runs.values()])
        for s in responses.values()
    ]
    # Of several responses over a column of x, none may pass for a parameter.
    if x in stacked.names and sum(not response.on_request for response in series) > 1:
        series = [response._replace(on_request=True) for response in series]
    run_of_row = np.arange(len(runs)).repeat(len(table))
    return with_stated(stacked.extended(series), list(map(dict, runs)), run_of_row)
