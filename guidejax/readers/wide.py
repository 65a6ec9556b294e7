"""Tables with one row a run: which columns are a curve, and the grid that their names give."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.problem.responses import UNNAMED
from guidejax.readers.cells import NUMBER, UNIT, kinds
from guidejax.readers.curves import RESPONSE, is_counter, read_curve
from guidejax.readers.layout import Choices, Curves, Runs
from guidejax.readers.parameters import ID, why_not_parameters
from guidejax.readers.statements import quantities, split_units, statements, subject
from guidejax.readers.table import Columns, Table, is_named, plain_name

FEWEST_COUNTED = 6  # Fewer columns such as thickness_1, thickness_2 are parameters.

_NUMBER = re.compile(r"([-−]?\d+(?:[.,p]\d+)?(?:e[-+]?\d+)?)")
_UNIT_AND_REST = re.compile(rf"(?: ?({UNIT})(?![^\W_]))?(.*)")


class Family(NamedTuple):
    """Columns whose names differ only in a number, in the order of those numbers."""

    name: str
    axis: str  # What the names say of the number, such as its unit.
    columns: list[int]
    grid: Float[np.ndarray, " k"]
    is_grid: bool = False  # Whether the numbers are values of x, and do not just count columns.

    @property
    def could_be_curve(self) -> bool:
        fewest = 3 if is_named(self.name, RESPONSE) else FEWEST_COUNTED
        return self.is_grid or len(self.columns) >= fewest


def families(table: Table, columns: Iterable[int]) -> list[Family]:
    members: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for column, name, axis, value in _headings(table, columns):
        members[name, axis][column] = value
    found = []
    for (name, axis), texts in members.items():
        if len(texts) > 1 and (split := split_units([*texts.values()])):
            grid, unit = quantities(table, split, "the header")
            order = np.argsort(grid, kind="stable")
            ordered, grid = np.array([*texts])[order].tolist(), grid[order]
            is_grid = bool(axis or not name or (len(grid) > 2 and not is_counter(grid)))
            axis = f"{axis or 'x'} ({unit})" if unit else axis
            found.append(Family(name, axis, ordered, grid, is_grid))
    return [family for family in found if np.ptp(family.grid)]


def _headings(table: Table, columns: Iterable[int]) -> Iterator[tuple[int, str, str, str]]:
    """Names as `name=value` text: `p freq=5` gives p, freq and 5, and `F_5` gives F, "" and 5."""
    alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for column in columns:
        name = table.names[column]
        if kinds([name]) == NUMBER:
            yield column, "", "", re.sub(r"[^-−+.,\deE]", "", name)
        elif stated := statements(name):
            yield from ((column, subject(name), key, value) for key, value in stated.items())
        else:
            pieces = _NUMBER.split(name)  # Text and numbers in turn.
            alike[tuple(map(str.casefold, pieces[::2]))][column] = pieces
    for names in alike.values():
        places = list(zip(*names.values(), strict=True))
        for at in [at for at in range(1, len(places), 2) if len({*places[at]}) > 1][-1:]:
            has_hyphen = places[at - 1][0][-1:].isalnum() and all(n[0] == "-" for n in places[at])
            for column, own in names.items():
                pieces = [piece if i % 2 else places[i][0] for i, piece in enumerate(own)]
                unit, rest = _UNIT_AND_REST.findall("".join(pieces[at + 1 :]))[0]
                name = ("".join(pieces[:at]).rstrip("_ ") + rest).replace("()", "").strip("_ ")
                number = pieces[at][has_hyphen:].replace("p", ".")  # As in stress-1 and s0p5.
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


def is_wide(table: Table, columns: list[int]) -> bool:
    """Whether some columns hold a curve that differs from row to row."""
    return any(
        not f.name or table.distinct(f.columns[:: 1 + len(f.columns) // 20]) > len(table) / 2
        for f in families(table, columns)
        if f.could_be_curve
    )


def curve_columns(table: Table, columns: list[int], response: Columns | None) -> Family:
    """A curve's columns: by prefix, by name, or where the header leaves no doubt."""
    if response is None:
        return _only_curve(table, columns)
    if named := by_prefix(table, columns, response):
        return named
    chosen = table.select(response, "response")
    if whole := [f for f in families(table, chosen) if len(f.columns) == len(chosen)]:
        return whole[0]
    if any("=" in table.names[column] for column in chosen):
        raise table.error(f"cannot tell x from the settings in {table.shown(chosen[:2])}.")
    table.notes.append("The curve's names give no x, so its points count from 0.")
    return Family("", "", chosen, np.arange(len(chosen), dtype=float))


def _only_curve(table: Table, columns: list[int]) -> Family:
    if not (curves := [family for family in families(table, columns) if family.could_be_curve]):
        raise table.error(
            f"found no curve among {table.shown(columns)}. In a table with one row a run, name its "
            "columns or their prefix with --response; with one row a point, give --x and --y; for "
            "one file a run, give their folder with --curves."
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
    count, size = len(other.columns), len(best.columns)
    if other.is_grid:
        return count >= min(FEWEST_COUNTED, size / 2)
    if best.is_grid or is_named(best.name, RESPONSE) > is_named(other.name, RESPONSE):
        return count == size
    return 2 * count > size or other.columns[0] > best.columns[0]


def read_wide(table: Table, choices: Choices) -> Runs:
    """A curve from each row. Here `x` is the prefix of each run's own columns of x."""
    free, outputs = choices.free(table), choices.outputs
    if None in outputs and choices.parameters is not None and not is_wide(table, free):
        ids = [column for column in table.named(ID) if table.names[column]]
        outputs = [[c for c in free if table.is_numeric(c) and c not in ids] or None]
    numbers = [[] if by_prefix(table, free, name) else table.matches(name) for name in outputs]
    wanted = [
        None if number else curve_columns(table, free, name)
        for name, number in zip(outputs, numbers, strict=True)
    ]
    curves = [family for family in wanted if family]
    taken = {column for own in [*numbers, *(f.columns for f in curves)] for column in own}
    for other in families(table, free):
        is_curve = other.is_grid and (len(other.columns) >= FEWEST_COUNTED or not other.name)
        is_twin = other.columns[2:] and any(np.array_equal(other.grid, f.grid) for f in curves)
        unused = [column for column in other.columns if column not in taken]
        is_cut = any({*family.columns} < {*other.columns} for family in curves)
        if unused and (is_curve or is_twin or is_cut):
            table.notes.append(f"Not parameters, as they hold a curve: {table.shown(unused)}.")
            taken.update(unused)
    free = [column for column in free if column not in taken]
    if curves and choices.parameters is None:
        _require_one_side(table, free, min(min(family.columns) for family in curves))
    return Runs(table, free, [family and _curves(table, family, choices) for family in wanted])


def _require_one_side(table: Table, free: list[int], start: int) -> None:
    likely = [column for column, why in why_not_parameters(table, free).items() if not why]
    after = [c for c in likely if c > start and table.is_numeric(c) and c not in table.stated]
    if after and likely[0] < start:
        raise table.error(
            f"{table.shown(after)}, past the start of the curve, could be parameters or results. "
            "Name the parameters with --parameters, or the curve and the results with --outputs."
        )


def _curves(table: Table, family: Family, choices: Choices) -> Curves:
    first, last, grid = family.columns[0], family.columns[-1], family.grid
    table.notes.append(
        f"One row a run: the curve is {table.shown([first])} to {table.shown([last])}."
    )
    if (repeats := np.diff(grid) == 0).any():
        raise table.error(
            f"the header holds {grid[1:][repeats][0]:g} more than once. Give one curve's "
            "first:last columns, by 0-based index, with --response."
        )
    ys, title = _values(table, family.columns), table.label(last, family.name)
    if choices.x is None or plain_name(str(choices.x)) == plain_name(family.axis):
        return Curves([(grid, y) for y in ys], (family.axis, title))
    across = by_prefix(table, table.columns, choices.x)
    if not across or not np.array_equal(across.grid, grid):
        raise table.error("the columns of --x do not pair with the curve's.")
    rows = zip(_values(table, across.columns), ys, table.lines, strict=True)
    curves = [read_curve(x, y, choices.branch, f"{table.source}, line {n}") for x, y, n in rows]
    return Curves(curves, (table.label(across.columns[0], across.name), title))


def _values(table: Table, columns: list[int]) -> Float[np.ndarray, "n k"]:
    """A failed run may hold a message in place of its curve."""
    has_curve = np.any([table.holds(column, NUMBER) for column in columns], axis=0)
    messages = ~has_curve & has_curve.any()  # If no run has a curve, the cells are at fault.
    return np.stack([table.numbers(column, skip=messages) for column in columns], axis=1)
