"""Sweeps as simulators write them.

A block, a column or a file of numbers comes with `name=value` text. Each name whose value varies
becomes a column, which leaves an ordinary table.
"""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.readers.curves import AXIS_WORD
from guidejax.readers.layout import Choices
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Table, is_named
from guidejax.readers.wide import is_wide

PLAIN_AXIS = rf"({AXIS_WORD}0?|f)( \w{{1,3}})?"  # With a unit at most: `cure time` is none.


def with_stated(table: Table, stated: list[dict[str, str]], owners: np.ndarray) -> Table:
    """The table and a column for each name that varies. Row i has `stated[owners[i]]`."""
    varied = {
        str(name): values.fillna("").to_numpy(object)[owners]
        for name, values in pd.DataFrame(stated).items()
        if values.nunique() > 1 and name not in table.names
    }
    whole = table.extended(varied)
    return replace(whole, stated=[*table.stated, *whole.columns[len(table.names) :]])


def with_block_parameters(table: Table) -> Table:
    """Give each row what the lines above its block state. An empty block gets a blank row."""
    said = [(line, statements(text)) for line, text in table.remarks]
    # What is not stated above the first block is some block's footer.
    names = {name for line, found in said if line < table.lines[0] for name in found}
    blocks: list[dict[str, str]] = [{}]
    lines, fresh = [0], set[str]()
    for line, found in said:
        found = {name: value for name, value in found.items() if name in names}
        has_rows = np.ptp(np.searchsorted(table.lines, [lines[-1], line]))
        if found and (has_rows or fresh & found.keys()):
            blocks.append(dict(blocks[-1]))  # An outer loop is stated once.
            lines.append(line)
            fresh = set()
        blocks[-1] |= found
        fresh |= found.keys()
    owners = np.searchsorted(lines, table.lines, "right") - 1
    if all(blocks[owner] == blocks[owners[0]] for owner in np.unique(owners)):
        return table
    empty = np.setdiff1d(np.arange(len(blocks)), owners)
    cells = [np.append(column, [""] * len(empty)) for column in table.cells]
    table = replace(table, cells=cells, lines=np.append(table.lines, np.take(lines, empty)))
    return with_stated(table, blocks, np.append(owners, empty))


def with_column_parameters(table: Table, choices: Choices) -> tuple[Table, Choices]:
    """Stack the columns that are different runs, as `loss - slot=1` and `loss - slot=2` are."""
    said = {column: statements(table.names[column]) for column in table.columns}
    uses = Counter(name for name, _ in {pair for found in said.values() for pair in found.items()})
    said = {c: {k: v for k, v in found.items() if uses[k] > 1} for c, found in said.items()}
    plain = [c for c in table.columns if not said[c] and c not in table.on_request]
    varied = list(dict.fromkeys(name for found in said.values() for name in found))
    if not varied or is_wide(table, plain):
        return table, choices
    x = _axis(table, plain, varied, choices)
    if [x] == varied:
        return table, choices._replace(x=None)
    stacked = _stacked(table, plain, {c: found for c, found in said.items() if found}, x)
    outputs = [_subject_of(table, output) for output in choices.outputs]
    return stacked, choices._replace(outputs=outputs, x=None if x in varied else x, is_wide=False)


def _subject_of(table: Table, output: Any) -> Any:
    """An output that picks columns of the file, under the name that they have once stacked."""
    with suppress(InputError):
        if len(names := {subject(table.names[c]) or "y" for c in table.select(output, "y")}) == 1:
            return names.pop()
    return output


def _stacked(table: Table, plain: list[int], said: dict[int, dict[str, str]], x: str) -> Table:
    """The runs one below another. If x is among the stated names, it stays in the header."""
    runs: dict[tuple, dict[str, int]] = defaultdict(dict)
    for column, stated in said.items():
        point = f" {x}='{stated.pop(x)}'" if x in stated else ""
        run = runs[tuple(stated.items())]
        if run.setdefault((subject(table.names[column]) or "y") + point, column) != column:
            raise table.error(f"several columns are headed like {table.shown([column])}. Keep one.")
    sources = {table.names[column]: column for column in plain}
    wholes = [sources | run for run in runs.values()]
    origins = {name: column for run in wholes for name, column in run.items()}
    require_within(table.source, len(runs) * len(table) * len(origins), "cells")
    blank = np.full(len(table), "", object)
    cells = [[table.cells[r[name]] if name in r else blank for r in wholes] for name in origins]
    parts = {at for at, column in enumerate(origins.values()) if column in table.on_request}
    responses = range(len(sources), len(origins))
    stacked = replace(
        table,
        lines=np.tile(table.lines, len(runs)),
        names=list(origins),
        cells=list(map(np.concatenate, cells)),
        units={at: table.units.get(column, "") for at, column in enumerate(origins.values())},
        stated=[at for at, name in enumerate(sources) if name != x],
        # Of several responses, none may pass for a parameter.
        on_request=responses if x in sources and len(responses) > len(parts) + 1 else parts,
    )
    return with_stated(stacked, list(map(dict, runs)), np.arange(len(runs)).repeat(len(table)))


def _axis(table: Table, plain: list[int], varied: list[str], choices: Choices) -> str:
    """The name of x, which is either a column or one of the names that vary along the header."""
    if choices.x is not None:
        stated = [name for name in varied if name.casefold() == str(choices.x).casefold()]
        return stated[0] if stated else table.names[table.find(choices.x, "x")]
    # The parameters may be among the stated names, which are not columns yet.
    taken = choices.chosen(table.extended(dict.fromkeys(varied, table.lines)))
    columns = [table.names[c] for c in plain if table.is_numeric(c) and c not in taken]
    if len(named := [name for name in columns + varied if is_named(name, PLAIN_AXIS)]) == 1:
        return named[0]
    if len(varied) == 1 and (len(columns) != 1 or (varied == ["t"] and not named)):
        return varied[0]
    if len(varied) > 1 and len(columns) == 1 and not named:
        return columns[0]
    raise table.error(f"any of {listed(map(repr, columns + varied))} could be x. Name it with --x.")
