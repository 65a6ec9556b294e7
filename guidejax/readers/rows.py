"""Tell a sheet's rows apart: data, a header, a row of units, a comment.

The commonest pattern of cells shows which columns hold numbers. A row with numbers there is data,
and one with names there is a header. The rest are titles, settings and comments.
"""

import re
from collections import Counter
from itertools import zip_longest

import numpy as np

from guidejax.readers.cells import BLANK, NUMBER, TEXT, is_unit, to_float
from guidejax.readers.sheets import Row

COMMENT = re.compile(r"(#+|%+|!|//)(?P<gap>\s+|$)?")
LOOK_AHEAD = 200  # The rows below and the cells that show whether a row of numbers is a header.
WIDE_ROW = 3  # A row counts for more with each number up to these, so that data outvote settings.
WIDEST_SETTING = 3  # Columns of numbers that a setting such as `Speed, 2, mm/min` could pass for.
IN_ORDER = 0.9  # Values of x in a header rise, or fall, at more than this share of their steps.


class UsualRow:
    """The kinds of the cells in a usual row of data, by which the other rows are judged."""

    def __init__(self, rows: list[Row]):
        self.any_starts_with_number = any(row.kinds[0] == NUMBER for row in rows)
        uses = Counter(row.kinds for row in rows if not self.is_comment(row))

        def rank(kinds: str) -> tuple[bool, int, int, int]:
            numbers = kinds.count(NUMBER)
            return numbers > 1, uses[kinds] * (1 + min(numbers, WIDE_ROW)), numbers, len(kinds)

        self.kinds = max(uses, key=rank, default="")
        self.numeric = [column for column, kind in enumerate(self.kinds) if kind == NUMBER]

    def numeric_kinds(self, row: Row) -> str:
        """The kinds of the row's cells in the columns that usually hold numbers."""
        return "".join(row.kinds[column : column + 1] for column in self.numeric)

    def is_comment(self, row: Row) -> bool:
        """`# 12` is a comment. So is `#12` among rows that start with numbers; else, a label."""
        mark = row.kinds[0] == TEXT and COMMENT.match(row.cells[0])
        return bool(mark and (self.any_starts_with_number or mark["gap"] is not None))

    def is_data(self, row: Row) -> bool:
        if self.is_comment(row):
            return False
        if row.kinds == self.kinds:
            return True
        found = self.numeric_kinds(row)
        if NUMBER not in found:  # A failed run keeps its labels.
            has_labels = TEXT in self.kinds and row.starts_with_text
            return has_labels and TEXT not in found and len(row.kinds.lstrip(BLANK)) > 1
        # "~5" is a mistyped number, where "Points" would be the name of a setting.
        has_digit = any(map(str.isdigit, row.cells[self.numeric[0]]))
        is_mistyped = has_digit and len(row.kinds) == len(self.kinds)
        return found[0] != TEXT or found.count(NUMBER) > 1 or is_mistyped

    def is_surely_data(self, row: Row) -> bool:
        """`Width, 5` passes for data, but could be a failed run or a setting."""
        if row.kinds == self.kinds:
            return True
        found = self.numeric_kinds(row)
        return TEXT not in found and (not row.starts_with_text or len(found) == len(self.numeric))

    def is_units(self, row: Row, after_gap: bool) -> bool:
        """Whether most cells are units or repeat. After an empty line, `T, V` are names."""
        uses = Counter(filter(None, row.cells))
        trusts_symbols = not after_gap or max(uses.values()) > 1
        units = sum(n for cell, n in uses.items() if n > 1 or (trusts_symbols and is_unit(cell)))
        is_text = {*row.numbers} <= {"1"} and TEXT in self.numeric_kinds(row)
        return is_text and units > uses.total() / 2


def header_of_words(row: Row, below: list[Row], usual: UsualRow, unnamed: int) -> list[str]:
    """The names in a row that is no data, if it names all but `unnamed` columns of numbers."""
    names = _names(row, below, usual)
    over_numbers = [names[c] for c in usual.numeric if c < len(names) and names[c]]
    is_title = len(usual.numeric) > 1 and len({*over_numbers}) == 1 and over_numbers != names[1:2]
    is_setting = len(row.numbers) == 1 and len(usual.numeric) <= WIDEST_SETTING
    is_full = len(over_numbers) >= max(1, len(usual.numeric) - unnamed)
    return names if is_full and not (is_title or is_setting) else []


def header_of_numbers(
    row: Row, above: list[str], below: list[Row], usual: UsualRow, names_so_far: list[str]
) -> list[str]:
    """The names in a row that looks like data, if it is a header such as `a, b, 0.1, 0.2, 0.3`."""
    width = len(row.kinds) + _are_numbered(below)
    if len(row.numbers) < 2 or not below or width <= usual.numeric[-1]:
        return []
    if len(row.numbers) == len(row.kinds):
        is_header = not names_so_far and _counts_columns(row, below)
    elif names_so_far:
        is_header = _are_in_order(row.numbers) and _is_lower_half(row, names_so_far, usual)
    else:
        has_names = TEXT in usual.numeric_kinds(row)
        is_header = has_names or (_are_in_order(row.numbers) and not _labels_recur(row, below))
    return _with_upper_half(_names(row, below, usual), row, above) if is_header else []


def _names(row: Row, below: list[Row], usual: UsualRow) -> list[str]:
    """The row's cells without a comment mark, one for each column."""
    first, *rest = row.cells
    if (mark := COMMENT.match(first)) and (mark["gap"] or first[0] == "#"):
        first = first[mark.end() :].strip('"')
    # R names every column but the first, which numbers the rows.
    if rest and len(row.cells) == len(usual.kinds) - 1 and _are_numbered(below):
        return ["", first, *rest]
    return [first, *rest]


def _are_numbered(rows: list[Row]) -> bool:
    return bool(rows) and rows[0].cells[0] == "1"


def _counts_columns(row: Row, below: list[Row]) -> bool:
    """pandas heads unnamed columns 0, 1, 2, ..., and writes whole values as 1.0."""
    if row.numbers != [str(column) for column in range(len(row.kinds))]:
        return False
    return len(row.kinds) > WIDE_ROW or any(c.endswith(".0") for r in below for c in r.cells)


def _are_in_order(numbers: list[str]) -> bool:
    values = np.array([to_float(n, "," if "," in n else ".") for n in numbers[:LOOK_AHEAD]])
    rises = values[1:] > values[:-1]
    return len({*values}) > 2 and bool(max(rises.mean(), (~rises).mean()) > IN_ORDER)


def _labels_recur(row: Row, below: list[Row]) -> bool:
    """Whether each cell that is no number stands again further down, as a run's label would."""
    columns = [column for column, kind in enumerate(row.kinds) if kind != NUMBER]
    return all(any(r.cells[c : c + 1] == [row.cells[c]] for r in below) for c in columns)


def _is_lower_half(row: Row, names: list[str], usual: UsualRow) -> bool:
    """Whether a row under the names goes on with the header, and is not the first run."""
    found = usual.numeric_kinds(row)
    if found.count(TEXT) > 1:
        return True
    others = {c: row.cells[c] for c, kind in enumerate(row.kinds) if kind != NUMBER}
    if not all(cell != "-" and is_unit(cell) for cell in others.values()):
        return False
    # A lone blank is a run's missing value, unless the names above only count the points.
    counts = [re.sub(r"\D", "", name) for c, name in enumerate(names) if c not in others]
    most_blanks = 0 if counts[:2] in (["0", "1"], ["1", "2"]) else 1
    return TEXT in found or found.count(BLANK) > most_blanks


def _with_upper_half(names: list[str], row: Row, above: list[str]) -> list[str]:
    """In a header of two rows, the parameters' names stand above blanks or units."""
    cells = list(zip_longest(names, above, row.kinds, fillvalue=""))[: len(names)]
    has_upper_half = any(upper for _, upper, kind in cells[1:] if kind in (NUMBER, BLANK))
    if has_upper_half and all(kind == NUMBER or is_unit(name) for name, _, kind in cells):
        return [name if kind == NUMBER else upper or name for name, upper, kind in cells]
    return names
