"""Tables with one row a run: which columns are the curve, and the grid that their names give."""

import re
from collections import defaultdict

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, kinds
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import option
from guidejax.readers.table import Columns, Table, plain_name

FEWEST_COUNTED = 6  # Fewer columns such as thickness_1, thickness_2 are parameters.

_NUMBERED = re.compile(
    r"(.*?)([-−]?\d+(?:[.,p]\d+)?(?:e[-+]?\d+)?)(\D*?(?:[(\[][^()\[\]]*[)\]])?)", re.IGNORECASE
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
    return is_grid(pattern, family) or len(family[0]) >= FEWEST_COUNTED


def curve_columns(table: Table, columns: list[int], response: Columns | None) -> Family:
    """The curve's columns and grid: by prefix, by name, or where the header leaves no doubt."""
    found = families(table, columns)
    if response is not None:
        if isinstance(response, str):
            for spelling in (str.casefold, plain_name):
                wanted = spelling(response).rstrip("*")
                named = [f for key, f in found.items() if spelling(key.replace("*", "")) == wanted]
                if len(named) == 1:
                    return named[0]
        chosen = table.select(response, "response")
        whole = [f for f in families(table, chosen).values() if len(f[0]) == len(chosen)]
        return whole[0] if whole else (chosen, np.arange(len(chosen), dtype=float))
    rivals = {key: family for key, family in found.items() if could_be_curve(key, family)}
    if not rivals:
        raise table.error(
            f"found no curve among {table.shown(columns)}. In a table with one row a run, name its "
            f"columns or their prefix with {option('response')}; with one row a point, give "
            f"{option('x')} and {option('y')}; for one file a run, give their folder with "
            f"{option('curves')}."
        )
    best = max(rivals, key=lambda key: (is_grid(key, rivals[key]), len(rivals[key][0])))
    size = len(rivals[best][0])
    for key, family in found.items():
        # Counted columns are parameters beside a grid, or ahead of a much longer count.
        is_ahead = 2 * len(family[0]) <= size and family[0][0] < rivals[best][0][0]
        if is_grid(best, rivals[best]):
            is_clear = not is_grid(key, family) and (key not in rivals or len(family[0]) != size)
        else:
            is_clear = is_ahead or len(family[0]) < 3
        if key != best and not is_clear:
            raise table.error(
                f"the curve could start at {table.shown([rivals[best][0][0], family[0][0]])}. "
                f"Give its prefix or its first:last columns with {option('response')}, or name "
                f"the {option('parameters')}."
            )
    return rivals[best]
