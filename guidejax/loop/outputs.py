"""Named responses, from the one table that an outside program writes for a run."""

from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.readers.curves import Curve, choose_axes, read_curve
from guidejax.readers.statements import split_units, statements
from guidejax.readers.table import Column, Table, plain_name


def named_responses(
    table: Table, names: list[str], x: Column | None, branch: str | None
) -> dict[str, Any]:
    """Each is a number, a curve as `(x, y)` or as its values alone, or the error that it met."""
    columns = {name: _column(table, name) for name in names}
    others = [c for c in table.columns if c not in columns.values() and table.is_numeric(c)]
    responses: dict[str, Any] = {}
    for name, column in columns.items():
        try:
            if column is None:
                responses[name] = _stated_number(table, name)
            else:
                responses[name] = _in_column(table, column, others, x, branch)
        except InputError as error:
            responses[name] = error
    return responses


def titled(curve: Curve, table: Table, columns: tuple[int, int]) -> tuple[pd.Series, pd.Series]:
    """A curve's x and y, each named as its column is, for the axes of plots."""
    x, y = (pd.Series(v, name=table.title(c)) for v, c in zip(curve, columns, strict=True))
    return x, y


def _column(table: Table, name: str) -> int | None:
    """The runs call a column such as `V(out) phase` by the name `V_out_phase`."""
    found = table.matches(name)
    return found[0] if len(found) == 1 else None


def _in_column(
    table: Table, column: int, others: list[int], x: Column | None, branch: str | None
) -> Any:
    filled = table.text(column) != ""
    values = table.numbers(column)[filled]
    if not np.isfinite(values).any():
        raise table.error(f"{table.shown([column])} holds no number.")
    if len(values) == 1:
        return values[0]
    if x is None and not others:
        return values[0] if not np.ptp(values) else values
    across = choose_axes(table, others, x, column)[0]
    curve = read_curve(table.numbers(across)[filled], values, branch, table.source)
    return titled(curve, table, (across, column))


def _stated_number(table: Table, name: str) -> float:
    for _, remark in table.remarks:
        for stated, value in statements(remark).items():
            if plain_name(stated) == plain_name(name) and (split := split_units([value])):
                return table.parse(split[0], repr(name))[0]
    raise table.error(f"no one column has that name. They are {table.shown(table.columns)}.")
