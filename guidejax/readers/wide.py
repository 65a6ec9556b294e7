"""Tables with one row a run: which columns are the curve, and the grid that their names give."""

import re
from collections import defaultdict

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, kinds
from guidejax.readers.curves import RESPONSE, Curve, is_counter, read_curve
from guidejax.readers.messages import option
from guidejax.readers.table import Column, Columns, Table, plain_name

FEWEST_COUNTED = 6  # Fewer columns such as thickness_1, thickness_2 are parameters.

_NUMBERED = re.compile(
    r"(.*?)([-−]?\d+(?:[.,p]\d+)?(?:e[-+]?\d+)?)(\D*?(?:[(\[](?:1/|[^-−\d])[^()\[\]]*[)\]])?)",
    re.IGNORECASE,
)

Family = tuple[list[int], Float[np.ndarray, " k"]]


def families(table: Table, columns: list[int]) -> dict[str, Family]:
    """Columns whose names differ only in a number, under the pattern that they share."""
    members = defaultdict(list)
    for column in columns:
        name = table.names[column]
        if kinds([name]) == NUMBER:
            members["", ""].append((column, name))
        elif len(name) < 200 and (parts := _NUMBERED.fullmatch(name)):
            number = parts[2].lower().replace("p", ".")
            members[parts[1].casefold(), parts[3].casefold()].append((column, number))
    found = {}
    for (prefix, suffix), pairs in members.items():
        numbers = [number for _, number in pairs]
        if prefix[-1:].isalnum() and all(number.startswith("-") for number in numbers):
            numbers = [number[1:] for number in numbers]  # A hyphen, as in stress-1, stress-2.
        if pairs[1:]:
            grid = np.array(table.parse(numbers, "the header"))
            found[f"{prefix}*{suffix}"] = [column for column, _ in pairs], grid
    return found


def is_grid(pattern: str, family: Family) -> bool:
    """Whether the numbers are values of x, and do not merely count the columns."""
    return pattern == "*" or (len(family[0]) > 2 and not is_counter(np.sort(family[1])))


def could_be_curve(pattern: str, family: Family) -> bool:
    fewest = 3 if _is_response(pattern) else FEWEST_COUNTED
    return is_grid(pattern, family) or len(family[0]) >= fewest


def _is_response(pattern: str) -> bool:
    return bool(re.fullmatch(RESPONSE, plain_name(pattern)))


def is_wide(table: Table, columns: list[int]) -> bool:
    """Whether some columns hold a curve that differs from row to row."""
    return any(
        key == "*" or table.distinct(family[0][:: 1 + len(family[0]) // 20]) > len(table) / 2
        for key, family in families(table, columns).items()
        if could_be_curve(key, family)
    )


def by_prefix(found: dict[str, Family], prefix: object) -> Family | None:
    for spelling in (str.casefold, plain_name) if isinstance(prefix, str) else ():
        wanted = spelling(str(prefix).replace("*", ""))
        named = [f for key, f in found.items() if spelling(key.replace("*", "")) == wanted]
        if len(named) == 1:
            return named[0]
    return None


def curve_columns(table: Table, columns: list[int], response: Columns | None) -> Family:
    """The curve's columns and grid: by prefix, by name, or where the header leaves no doubt."""
    found = families(table, columns)
    if response is not None:
        if named := by_prefix(found, response):
            return named
        chosen = table.select(response, "response")
        whole = [f for f in families(table, chosen).values() if len(f[0]) == len(chosen)]
        if whole:
            return whole[0]
        if any("=" in table.names[column] for column in chosen):
            raise table.error(f"cannot tell x from the settings in {table.shown(chosen[:2])}.")
        table.notes.append("The curve's names give no x, so its points count from 0.")
        return chosen, np.arange(len(chosen), dtype=float)
    rivals = {key: family for key, family in found.items() if could_be_curve(key, family)}
    if not rivals:
        raise table.error(
            f"found no curve among {table.shown(columns)}. In a table with one row a run, name its "
            f"columns or their prefix with {option('response')}; with one row a point, give "
            f"{option('x')} and {option('y')}; for one file a run, give their folder with "
            f"{option('curves')}."
        )
    best = max(rivals, key=lambda key: (key == "*", len(rivals[key][0])))
    curve, size = rivals[best][0], len(rivals[best][0])
    for key, (others, values) in found.items():
        if is_grid(key, (others, values)):  # D10, D50 and D90 beside a long curve are parameters.
            is_clear = len(others) < min(FEWEST_COUNTED, size / 2)
        elif is_grid(best, rivals[best]) or (_is_response(best) and not _is_response(key)):
            is_clear = key not in rivals or len(others) != size
        else:
            is_clear = len(others) < 3 or (2 * len(others) <= size and others[0] < curve[0])
        if key != best and not is_clear:
            raise table.error(
                f"the curve could start at any of {table.shown([curve[0], others[0]])}. Give its "
                f"prefix or its first:last columns with {option('response')}, or name the "
                f"{option('parameters')}."
            )
    return rivals[best]


def read_wide(
    table: Table,
    columns: list[int],
    response: Columns | None,
    x: Column | None,
    branch: str | None,
) -> tuple[list[int], list[Curve]]:
    """The columns that are not curves, and the curves. `x` is the prefix of each run's own x."""
    curve, grid = curve_columns(table, columns, response)
    free = {*columns} - {*curve}
    found = families(table, columns)
    for key, (others, values) in found.items():
        is_curve = len(others) >= FEWEST_COUNTED and is_grid(key, (others, values))
        is_twin = len(others) == len(curve) and np.array_equal(values, grid) and len(curve) > 2
        if (is_curve or is_twin or {*others} & {*curve}) and (unused := sorted(free & {*others})):
            table.notes.append(f"Not parameters, as they hold a curve: {table.shown(unused)}.")
            free -= {*unused}
    table.notes.append(
        f"One row a run: the curve is {table.shown(curve[:1])} to {table.shown(curve[-1:])}."
    )
    order = np.argsort(grid, kind="stable")
    grid = grid[order]
    if (repeats := np.diff(grid) == 0).any():
        raise table.error(
            f"the header holds {grid[1:][repeats][0]:g} more than once. Give one curve's "
            f"first:last columns, by 0-based index, with {option('response')}."
        )
    ys = _values(table, [curve[at] for at in order])
    if x is None:
        return sorted(free), [(grid, y) for y in ys]
    across, counts = by_prefix(found, x) or ([], grid[:0])
    if not np.array_equal(np.sort(counts), grid):
        raise table.error(f"the columns of {option('x')}, {x!r}, do not pair with the curve's.")
    xs = _values(table, [across[at] for at in np.argsort(counts)])
    sources = (f"{table.source}, line {line}" for line in table.lines)
    return sorted(free), [
        read_curve(a, b, branch, s) for a, b, s in zip(xs, ys, sources, strict=True)
    ]


def _values(table: Table, columns: list[int]) -> Float[np.ndarray, "n k"]:
    """A failed run may hold a message in place of its curve."""
    has_curve = (table.kinds[:, columns] == NUMBER.encode()).any(1)
    runs, values = table.take(has_curve), np.full((len(table), len(columns)), np.nan)
    values[has_curve] = np.stack([runs.numbers(column) for column in columns], axis=1)
    return values
