"""Pair the rows of a table of parameters with curves that are kept elsewhere, by name or number."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from guidejax.readers.cells import NUMBER
from guidejax.readers.curves import is_counter
from guidejax.readers.messages import listed, warn
from guidejax.readers.parameters import ID
from guidejax.readers.table import Column, Table


class _Index:
    """Curves by each spelling of their names, and by the last number in each spelling."""

    def __init__(self, spellings: Sequence[tuple[str, ...]]):
        self.by_name: dict[str, set[int]] = defaultdict(set)
        self.by_number: dict[float, set[int]] = defaultdict(set)
        for curve, names in enumerate(spellings):
            for name in filter(None, names):
                self.by_name[name.casefold()].add(curve)
                if numbers := re.findall(r"\d{1,15}", re.sub(r"\.[a-zA-Z]\w*$", "", name)):
                    self.by_number[float(numbers[-1])].add(curve)

    def look_up(self, table: Table, column: int, is_given: bool) -> list[set[int]]:
        """The curves that each cell could mean. Numbers count only in a column of IDs."""
        paths = [
            cell.casefold().replace("\\", "/").removeprefix("./") for cell in table.text(column)
        ]
        found = [self.by_name.get(p) or self.by_name.get(p.split("/")[-1], set()) for p in paths]
        if not table.is_numeric(column) or any(found):
            return found
        numbers = table.numbers(column, skip=~table.holds(column, NUMBER))
        is_id = is_given or table.is_named(column, ID) or is_counter(numbers)
        return [self.by_number.get(number, set()) for number in numbers] if is_id else found


def match_curves(
    table: Table, run: Column | None, spellings: Sequence[tuple[str, ...]], source: str
) -> list[int | None]:
    """For each row, the curve that it names, if any. The column that names the most is used.

    Args:
        spellings: For each curve in `source`, the ways in which a cell may name it.
    """
    index, columns = _Index(spellings), table.given(run=run) or table.columns
    meant = {column: index.look_up(table, column, run is not None) for column in columns}
    counts = {c: len({min(curves) for curves in meant[c] if curves}) for c in columns}
    key = max(columns, key=lambda c: (counts[c], not table.is_numeric(c), table.is_named(c, ID)))
    if counts[key] < max(1, min(len(table), len(spellings))) / 2:
        examples = listed(names[0] for names in spellings) or "it has none"
        raise table.error(
            f"no column names the curves in {source}: {examples}. Add a column of their names or "
            "numbers, and give it with --run."
        )
    matches = [min(curves, default=None) for curves in meant[key]]
    uses = Counter(matches)
    for row, curves in enumerate(meant[key]):
        if curves and (len(curves) > 1 or uses[matches[row]] > 1):
            raise table.error(
                f"{table.text(key)[row]!r} does not name one curve of its own in {source}. Add a "
                "column of file names, and give it with --run.",
                row,
            )
    if spare := [names[0] for curve, names in enumerate(spellings) if curve not in uses]:
        if None in uses and table.is_numeric(key):
            _require_same_start(table, key, sorted(index.by_number), source)
        warn(table.notes, f"Left out {len(spare):,} curve(s) that no run names: {listed(spare)}.")
    table.notes.append(f"Matched the curves in {source} by {table.shown([key])}.")
    return matches


def _require_same_start(table: Table, key: int, numbers: list[float], source: str) -> None:
    """If runs count from 0 and curves from 1, nearly every run would get its neighbour's curve."""
    ids = np.unique(table.numbers(key))
    if len(ids) == len(numbers) and np.ptp(ids - numbers) == 0:
        raise table.error(
            f"{table.shown([key])} counts from {ids[0]:g}, but the curves in {source} count from "
            f"{numbers[0]:g}. Number them alike."
        )
