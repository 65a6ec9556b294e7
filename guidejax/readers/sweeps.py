"""Sweeps as simulators write them: `name=value` text becomes columns of an ordinary table."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.readers.cells import BLANK
from guidejax.readers.curves import AXIS_WORD
from guidejax.readers.layout import Choices
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed, option
from guidejax.readers.quantities import to_one_unit
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Table, is_named
from guidejax.readers.wide import is_wide

PLAIN_AXIS = rf"({AXIS_WORD}0?|f)( \w{{1,3}})?"  # With a unit at most: `cure time` is none.


def with_stated(table: Table, values: pd.DataFrame, rows: np.ndarray) -> Table:
    """The table and a column for each name whose value varies; `rows` index the `values`."""
    varied = {
        str(name): column.fillna("").to_numpy(object)[rows]
        for name, column in values.items()
        if column.nunique() > 1 and name not in table.names
    }
    whole = table.extended(varied)
    return replace(whole, stated=[*table.stated, *whole.columns[len(table.names) :]])


def with_block_parameters(table: Table) -> Table:
    """Give each row what the lines above its block state. An empty block gets a blank row."""
    said = [(line, statements(text)) for line, text in table.remarks]
    # What is not stated above the first block is some block's footer.
    names = {name for line, found in said if line < table.lines[0] for name in found}
    blocks: list[dict[str, str]] = []
    starts, lines, fresh = [-1], [], set[str]()
    for line, found in said:
        if not (found := {name: value for name, value in found.items() if name in names}):
            continue
        start = int(np.searchsorted(table.lines, line))
        if start != starts[-1] or fresh & found.keys():
            blocks.append(dict(blocks[-1]) if blocks else {})  # An outer loop is stated once.
            starts.append(start)
            lines.append(line)
            fresh = set()
        blocks[-1] |= found
        fresh |= found.keys()
    owners = np.searchsorted(starts[1:], np.arange(len(table)), "right") - 1
    values = pd.DataFrame(blocks)
    if not blocks or values.iloc[np.unique(owners)].nunique().max() < 2:
        return table
    empty = np.setdiff1d(np.arange(len(blocks)), owners)
    padded = table.take(np.r_[: len(table), np.zeros(len(empty), int)])
    padded.cells[len(table) :], padded.kinds[len(table) :] = "", BLANK
    padded.lines[len(table) :] = np.array(lines)[empty]
    return with_stated(padded, values, np.r_[owners, empty])


def with_column_parameters(table: Table, choices: Choices) -> tuple[Table, Choices]:
    """Turn a table with one column a run, as in `loss - slot=1`, into one with a row a point."""
    said = {c: found for c in table.columns if (found := statements(table.names[c]))}
    uses = Counter(name for name, _ in {pair for found in said.values() for pair in found.items()})
    names = dict.fromkeys(name for found in said.values() for name in found)
    varied = [name for name in names if uses[name] > 1]
    said = {c: found for c, found in said.items() if any(uses[name] > 1 for name in found)}
    plain = [c for c in table.columns if c not in said and c not in table.on_request]
    if not varied or is_wide(table, plain):
        return table, choices
    x = _axis(table, plain, varied, choices)
    if [x] == varied:  # The header holds x, so each row is a run.
        return table, choices._replace(x=None)

    subjects = {column: subject(table.names[column]) or "y" for column in said}
    long = _stacked(table, plain, pd.DataFrame(said.values(), [*said], varied), subjects, x)
    y = choices.y if choices.response is None else choices.response
    is_name = isinstance(y, str) and not y.isdigit()  # An index counts the file's own columns.
    wanted = {long.names[c] for c in long.matches(str(y)) if is_name and c in long.on_request}
    if not wanted:
        columns = {*said} - {*table.on_request} if y is None else table.select(y, "outputs")
        wanted = {subjects[c] for c in columns if c in said}
    if len(wanted) != 1:
        raise table.error(
            f"it holds {long.shown(long.on_request)}. Choose one with {option('outputs')}."
        )
    return long, choices._replace(x=x, y=wanted.pop(), response=None)


def _stacked(
    table: Table, plain: list[int], values: pd.DataFrame, subjects: dict[int, str], x: str
) -> Table:
    """The runs one below another. `values` has a row for each column that states something."""
    require_within(table.source, values.size, "cells")
    runs = values.groupby(list(values), sort=False, dropna=False).ngroup()
    if len(twice := runs.index[pd.DataFrame({"run": runs, "of": subjects}).duplicated()]):
        raise table.error(f"several columns are headed like {table.shown(twice[:1])}. Keep one.")
    values, rows = values[~runs.duplicated()], np.arange(len(table))
    names = list(dict.fromkeys(subjects.values()))
    require_within(table.source, len(values) * len(rows) * (len(plain) + len(names)), "cells")
    long = table.take(np.tile(rows, len(values)), plain)
    long = replace(long, stated=[c for c in long.columns if long.name(c) != x])
    long = with_stated(long, values, np.arange(len(values)).repeat(len(rows)))
    if x in values:
        to_one_unit(long, across := long.names.index(x))
        long = replace(long, stated=[c for c in long.stated if c != across])
    places = {name: len(long.names) + at for at, name in enumerate(names)}
    long = long.extended(dict.fromkeys(names, np.full(len(long), np.nan)))
    for column, run in runs.items():
        place = rows + run * len(rows), places[subjects[column]]
        long.cells[place], long.kinds[place] = table.cells[:, column], table.kinds[:, column]
    return replace(long, on_request=list(places.values()))


def _axis(table: Table, plain: list[int], varied: list[str], choices: Choices) -> str:
    """The name of x, which is either a column or one of the names that vary along the header."""
    if choices.x is not None:
        stated = [name for name in varied if name.casefold() == str(choices.x).casefold()]
        return stated[0] if stated else table.name(table.find(choices.x, "x"))
    taken = []
    with suppress(InputError):  # The parameters may be among the stated names.
        taken = choices.chosen(table)
    columns = [table.name(c) for c in plain if table.is_numeric(c) and c not in taken]
    if len(named := [name for name in columns + varied if is_named(name, PLAIN_AXIS)]) == 1:
        return named[0]
    if len(varied) == 1 and (len(columns) != 1 or (varied == ["t"] and not named)):
        return varied[0]
    if len(varied) > 1 and len(columns) == 1 and not named:
        return columns[0]
    raise table.error(
        f"any of {listed(map(repr, columns + varied))} could be x. Name it with {option('x')}."
    )
