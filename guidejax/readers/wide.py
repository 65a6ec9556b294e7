"""Tables with one row a run: which columns are the curve, and the grid that their names give."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, kinds
from guidejax.readers.curves import RESPONSE, is_counter, read_curve
from guidejax.readers.layout import Choices, Runs
from guidejax.readers.messages import option
from guidejax.readers.parameters import ID, likely_parameters
from guidejax.readers.quantities import quantities
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Columns, Table, is_named, plain_name

FEWEST_COUNTED = 6  # Fewer columns such as thickness_1, thickness_2 are parameters.

_NUMBER = re.compile(r"([-−]?\d+(?:[.,p]\d+)?(?:e[-+]?\d+)?)")

Family = tuple[list[int], Float[np.ndarray, " k"]]


def families(table: Table, columns: Iterable[int]) -> dict[str, Family]:
    """Columns whose names differ only in a number, under the pattern that they share."""
    members: dict[str, dict[int, str]] = defaultdict(dict)
    alike: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for column in columns:
        name = table.names[column]
        if kinds([name]) == NUMBER:
            members["*"][column] = name
        elif said := statements(name):
            for key, value in said.items():
                members[f"{subject(name)} {key}=*".strip()][column] = value
        else:
            pieces = _NUMBER.split(name.casefold())  # Text and numbers in turn.
            alike[tuple(pieces[::2])][column] = pieces
    for names in alike.values():
        varied = [
            at for at, pieces in enumerate(zip(*names.values(), strict=True)) if len({*pieces}) > 1
        ]
        for at in varied[-1:]:
            has_hyphen = all(p[at - 1][-1:].isalnum() and p[at][0] == "-" for p in names.values())
            for column, pieces in names.items():
                number = pieces[at][has_hyphen:].replace("p", ".")  # As in stress-1 and s0p5.
                members["".join([*pieces[:at], "*", *pieces[at + 1 :]])][column] = number
    found = {}
    for pattern, texts in members.items():
        values = list(texts.values())
        if "=*" not in pattern and len(values) > 1:
            found[pattern] = list(texts), np.array(table.parse(values, "the header"))
        elif len({*values}) > 1 and (grid := quantities(table, values, pattern, [])) is not None:
            found[pattern] = list(texts), grid
    return found


def is_grid(pattern: str, family: Family) -> bool:
    """Whether the numbers are values of x, and do not merely count the columns."""
    return (
        pattern == "*"
        or "=" in pattern
        or (len(family[0]) > 2 and not is_counter(np.sort(family[1])))
    )


def could_be_curve(pattern: str, family: Family) -> bool:
    fewest = 3 if _is_response(pattern) else FEWEST_COUNTED
    return is_grid(pattern, family) or len(family[0]) >= fewest


def _is_response(pattern: str) -> bool:
    return is_named(pattern, RESPONSE)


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
        stems = {key: (key.replace("*", ""), re.sub(r" \S+=\*$", "", key)) for key in found}
        named = [found[key] for key in found if wanted in map(spelling, stems[key])]
        if len(named) == 1:
            return named[0]
    return None


def curve_columns(table: Table, columns: list[int], response: Columns | None) -> Family:
    """The curve's columns and grid: by prefix, by name, or where the header leaves no doubt."""
    found = families(table, columns)
    if response is not None:
        if named := by_prefix(found | families(table, table.on_request), response):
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


def read_wide(table: Table, choices: Choices) -> Runs:
    """The runs, and the question that numbers on both sides of their curve raise."""
    free = choices.free(table)
    if choices.parameters is not None and choices.response is None and not is_wide(table, free):
        ids = [column for column in table.named(ID) if table.names[column]]
        choices = choices._replace(
            response=[c for c in free if table.is_numeric(c) and c not in ids] or None
        )
    runs = rows_as_curves(table, choices)
    if choices.parameters is None:
        likely, start = likely_parameters(table, runs.candidates), min({*free} - {*runs.candidates})
        after = [c for c in likely if c > start and table.is_numeric(c) and c not in table.stated]
        if after and likely[0] < start:
            raise table.error(
                f"{table.shown(after)}, past the start of the curve, could be parameters or "
                f"results. Name the parameters with {option('parameters')}."
            )
    return runs


def rows_as_curves(table: Table, choices: Choices) -> Runs:
    """A curve from each row. Here `x` is the prefix of each run's own columns of x."""
    columns, x = choices.free(table), choices.x
    curve, grid = curve_columns(table, columns, choices.response)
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
    pattern = next((key for key, (members, _) in found.items() if curve[0] in members), "")
    name = re.sub(r" \S+=\*$|[_ ]?\*", "", pattern)
    if x is None:
        return Runs(table, sorted(free), name, [(grid, y) for y in ys])
    across, counts = by_prefix(found, x) or ([], grid[:0])
    if not np.array_equal(np.sort(counts), grid):
        raise table.error(f"the columns of {option('x')}, {x!r}, do not pair with the curve's.")
    xs = _values(table, [across[at] for at in np.argsort(counts)])
    sources = (f"{table.source}, line {line}" for line in table.lines)
    curves = [read_curve(a, b, choices.branch, s) for a, b, s in zip(xs, ys, sources, strict=True)]
    return Runs(table, sorted(free), name, curves)


def _values(table: Table, columns: list[int]) -> Float[np.ndarray, "n k"]:
    """A failed run may hold a message in place of its curve."""
    has_curve = (table.kinds[:, columns] == NUMBER.encode()).any(1)
    has_curve |= not has_curve.any()  # Then the cells themselves are at fault.
    runs, values = table.take(has_curve), np.full((len(table), len(columns)), np.nan)
    values[has_curve] = np.stack([runs.numbers(column) for column in columns], axis=1)
    return values
