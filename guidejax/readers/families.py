"""Families: columns whose names differ only in a number, and so may be the points of a curve."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.problem.responses import UNNAMED
from guidejax.readers.cells import NUMBER, UNIT, kinds
from guidejax.readers.curves import Y_NAME, is_counter
from guidejax.readers.statements import in_one_unit, split_units, statements, subject
from guidejax.readers.table import Columns, Table, is_named, plain_name

FEWEST_COUNTED = 6  # Fewer columns such as thickness_1, thickness_2 are parameters.
FEWEST_POINTS = 3  # Of a curve, where nothing else says that it is one.
SAMPLED_COLUMNS = 20  # These show whether a family differs from row to row.

NUMBER_IN_NAME = r"[-−]?\d+(?:[.,p]\d+)?(?:e[-+]?\d+)?"  # As in F_0.5, and in F_0p5.
_UNIT_AND_REST = re.compile(rf"(?: ?({UNIT})(?![^\W_]))?(.*)")


class Family(NamedTuple):
    name: str  # What the columns' names share: `F` for `F_5`, and nothing for bare numbers.
    x_title: str  # What the names say of the number, such as its unit.
    columns: list[int]  # In the order of the grid.
    grid: Float[np.ndarray, " k"]
    is_grid: bool = False  # Whether the numbers are values of x, and do not just count columns.

    @property
    def could_be_curve(self) -> bool:
        fewest = FEWEST_POINTS if is_named(self.name, Y_NAME) else FEWEST_COUNTED
        return self.is_grid or len(self.columns) >= fewest


def families(table: Table, columns: Iterable[int]) -> list[Family]:
    members: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for column, name, x_name, value in _as_statements(table, columns):
        members[name, x_name][column] = value
    found = []
    for (name, x_name), values in members.items():
        if len(values) > 1 and (quantities := split_units([*values.values()])):
            grid, unit = in_one_unit(table, quantities, "the header")
            order = np.argsort(grid, kind="stable")
            ordered, grid = np.array([*values])[order].tolist(), grid[order]
            is_grid = x_name or not name or (len(grid) >= FEWEST_POINTS and not is_counter(grid))
            x_title = f"{x_name or 'x'} ({unit})" if unit else x_name
            found.append(Family(name, x_title, ordered, grid, bool(is_grid)))
    return [family for family in found if np.ptp(family.grid)]


def _as_statements(table: Table, columns: Iterable[int]) -> Iterator[tuple[int, str, str, str]]:
    """Each column, its subject, and the name and value of its x, as `p freq=5` would give them."""
    alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for column in columns:
        name = table.names[column]
        if kinds([name]) == NUMBER:
            if value := re.sub(r"[^-−+.,\deE]", "", name):
                yield column, "", "", value
        elif stated := statements(name):
            yield from ((column, subject(name), key, value) for key, value in stated.items())
        else:
            pieces = re.split(f"({NUMBER_IN_NAME})", name)  # Text and numbers in turn.
            alike[tuple(map(str.casefold, pieces[::2]))][column] = pieces
    for names in alike.values():
        yield from _at_last_change(names)


def _at_last_change(names: dict[int, list[str]]) -> Iterator[tuple[int, str, str, str]]:
    """Of names with the same text, x is the last number that changes: 2 in `S11_2GHz`."""
    across = list(zip(*names.values(), strict=True))  # Each piece as all the names have it.
    changing = [at for at in range(1, len(across), 2) if len({*across[at]}) > 1]
    if not changing:
        return
    at = changing[-1]
    # In cp-1, cp-2, the sign is a hyphen.
    has_hyphen = across[at - 1][0][-1:].isalnum() and all(n[0] == "-" for n in across[at])
    for column, own in names.items():
        pieces = [piece if i % 2 else across[i][0] for i, piece in enumerate(own)]  # One spelling.
        unit, rest = _UNIT_AND_REST.findall("".join(pieces[at + 1 :]))[0]
        name = ("".join(pieces[:at]).rstrip("_ ") + rest).replace("()", "").strip("_ ")
        number = (pieces[at][1:] if has_hyphen else pieces[at]).replace("p", ".")
        yield column, name, "", f"{number} {unit}".strip()


def by_prefix(table: Table, columns: Iterable[int], prefix: object) -> Family | None:
    """The family of this name, unless a column has it. Bare numbers are called `y`."""
    if not isinstance(prefix, str) or prefix in table.names:
        return None
    found = families(table, sorted({*columns, *table.on_request}))
    for spelling in (str, str.casefold, plain_name):
        if len(named := [f for f in found if spelling(f.name or UNNAMED) == spelling(prefix)]) == 1:
            return named[0]
    return None


def is_wide(table: Table, columns: Iterable[int]) -> bool:
    """Whether some of the columns hold a curve that differs from row to row."""

    def varies(family: Family) -> bool:
        sample = family.columns[:: 1 + len(family.columns) // SAMPLED_COLUMNS]
        return table.count_distinct(sample) > len(table) / 2

    return any(not f.name or varies(f) for f in families(table, columns) if f.could_be_curve)


def curve_columns(table: Table, columns: Iterable[int], response: Columns | None) -> Family:
    """A curve's columns: by prefix, by name, or where the header leaves no doubt."""
    if response is None:
        return _only_curve(table, list(columns))
    if named := by_prefix(table, columns, response):
        return named
    chosen = table.select(response, "response")
    if whole := [f for f in families(table, chosen) if len(f.columns) == len(chosen)]:
        return whole[0]
    if any("=" in table.names[column] for column in chosen):
        raise table.error(
            f"cannot tell which setting in {table.shown(chosen[:2])} is x. Name it with --x."
        )
    table.notes.append("The curve's names give no x, so its points count from 0.")
    return Family("", "", chosen, np.arange(len(chosen), dtype=float))


def _only_curve(table: Table, columns: list[int]) -> Family:
    if not (curves := [family for family in families(table, columns) if family.could_be_curve]):
        raise table.error(
            f"found no curve among {table.shown(columns)}. In a table with one row a run, name its "
            "columns or their prefix with --response; with one row a point, give --x and --y; for "
            f"one file a run, give their folder with --curves.{table.mistyped_numbers()}"
        )
    best = max(curves, key=lambda family: (not family.name, len(family.columns)))
    if any(_is_rival(family, best) for family in curves if family is not best):
        raise table.error(
            f"the curve could start at any of {table.shown(f.columns[0] for f in curves)}. Give "
            "its prefix or its first:last columns with --response, several curves with --outputs, "
            "or name the --parameters."
        )
    return best


def _is_rival(other: Family, best: Family) -> bool:
    """Whether the `other` columns could as well be the curve. D10, D50 and D90 are too few."""
    count, best_count = len(other.columns), len(best.columns)
    if other.is_grid:
        return count >= min(FEWEST_COUNTED, best_count / 2)
    if best.is_grid or (is_named(best.name, Y_NAME) and not is_named(other.name, Y_NAME)):
        return count == best_count
    return count > best_count / 2 or other.columns[0] > best.columns[0]
