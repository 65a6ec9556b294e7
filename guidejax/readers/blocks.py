"""Cut a sheet's rows into blocks of data, each with the header above it.

The commonest pattern of cells shows which columns hold numbers. A row with numbers there is data,
and one with names there starts a new block. The rest are titles, settings and comments.
"""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from guidejax.readers.cells import BLANK, NUMBER, TEXT, is_unit, to_float
from guidejax.readers.sheets import Row

COMMENT = re.compile(r"(#+|%+|!|//)(\s+|$)?")
FEWEST_ROWS = 3  # Fewer rows of numbers, set apart from the rest, are a preamble or a footer.
SAMPLED = 200  # The rows and cells that show whether a row of numbers is a header.


@dataclass
class Block:
    names: list[str] = field(default_factory=list)  # Empty if there is no header.
    units: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    breaks: list[int] = field(default_factory=list)  # Where an empty line and text come between.


class Pattern:
    """The kinds of the cells in a usual row of data, by which the other rows are judged."""

    def __init__(self, rows: list[Row]):
        self.starts_with_number = any(row.kinds[0] == NUMBER for row in rows)
        uses = Counter(row.kinds for row in rows if not self.is_comment(row))

        def weight(kinds: str) -> tuple[bool, int, int, int]:
            numbers = kinds.count(NUMBER)
            return numbers > 1, uses[kinds] * (1 + min(numbers, 3)), numbers, len(kinds)

        self.kinds = max(uses, key=weight, default="")
        self.numeric = [column for column, kind in enumerate(self.kinds) if kind == NUMBER]

    def over_numbers(self, row: Row) -> str:
        """The kinds of the row's cells in the columns of numbers."""
        return "".join(row.kinds[column : column + 1] for column in self.numeric)

    def is_comment(self, row: Row) -> bool:
        """`#12` is a comment among rows that start with numbers, and otherwise a label."""
        marker = row.kinds[0] == TEXT and COMMENT.match(row.cells[0])
        return bool(marker and (self.starts_with_number or marker[2] is not None))

    def is_whole(self, row: Row) -> bool:
        """Whether a row of data is surely one: `Width, 5` could be a failed run or a setting."""
        if row.kinds == self.kinds:
            return True
        over = self.over_numbers(row)
        return TEXT not in over and (not row.is_labelled or len(over) == len(self.numeric))

    def is_data(self, row: Row) -> bool:
        if row.kinds == self.kinds or self.is_comment(row):
            return not self.is_comment(row)
        if NUMBER not in (over := self.over_numbers(row)):  # A failed run keeps its labels.
            has_labels = TEXT in self.kinds and row.is_labelled
            return has_labels and TEXT not in over and len(row.kinds.lstrip(BLANK)) > 1
        # "~5" is a spoilt number, where "Points" would be the name of a setting.
        has_digit = any(map(str.isdigit, row.cells[self.numeric[0]]))
        is_spoilt = has_digit and len(row.kinds) == len(self.kinds)
        return over[0] != TEXT or over.count(NUMBER) > 1 or is_spoilt

    def is_units(self, row: Row, is_apart: bool) -> bool:
        """Whether most cells are units or repeat. Apart from the names, `T, V` are names too."""
        uses = Counter(filter(None, row.cells))
        is_known = not is_apart or max(uses.values()) > 1
        units = sum(n for cell, n in uses.items() if n > 1 or (is_unit(cell) and is_known))
        is_text = {*row.numbers} <= {"1"} and TEXT in self.over_numbers(row)
        return is_text and 2 * units > uses.total()


def find_blocks(rows: list[Row], pattern: Pattern) -> list[Block]:
    """The blocks that hold data, without their preambles and footers."""
    if not pattern.numeric:  # Only a list of designs has no number at all.
        rows = [row for row in rows if len(row.kinds) == len(pattern.kinds)]
        return [Block(rows[0].cells, rows=rows[1:])] if rows[1:] else []
    blocks = [Block()]
    for at, row in enumerate(rows):
        block = blocks[-1]
        is_under_names, is_apart = block.names and not block.rows, row.line > rows[at - 1].line + 1
        if is_under_names and pattern.is_units(row, is_apart):
            block.units = row.cells
        elif names := _header(rows, at, block, pattern):
            blocks.append(Block(names))
        elif pattern.is_data(row):
            block.rows.append(row)
        elif not pattern.is_comment(row):
            is_stray = not block.names and len(block.rows) < FEWEST_ROWS
            if is_stray or (is_under_names and row.numbers):
                blocks[-1] = Block()  # What came before was part of the preamble.
            elif is_apart:
                block.breaks.append(len(block.rows))
    blocks = [replace(block, rows=_trimmed(block, pattern)) for block in blocks]
    return [block for block in blocks if block.rows]


def _trimmed(block: Block, pattern: Pattern) -> list[Row]:
    """The rows without a footer, and without doubtful ones that no header vouches for."""
    rows = block.rows
    if not (whole := [at for at, row in enumerate(rows) if pattern.is_whole(row)]):
        return []
    footers = [at for at in block.breaks if at > whole[-FEWEST_ROWS:][0]]
    ending = range(whole[-1] + 1, len(rows))
    footers += [at for at in ending if rows[at].line > rows[at - 1].line + 1]
    return rows[0 if block.names else whole[0] : min(footers, default=None)]


def _header(rows: list[Row], at: int, block: Block, pattern: Pattern) -> list[str]:
    """The names that this row gives the columns, if it is a header. `block` is the one so far."""
    row, numeric = rows[at], pattern.numeric
    if row.cells == block.names:
        return block.names
    if pattern.is_data(row):
        has_begun = block.rows and (block.names or pattern.is_whole(block.rows[-1]))
        if has_begun or not _holds_grid(row, rows[at + 1 : at + SAMPLED], block.names, pattern):
            return []
        return _with_upper_half(_as_names(rows, at, pattern), row, rows[at - 1].cells if at else [])
    names = _as_names(rows, at, pattern)
    over = [names[column] for column in numeric if column < len(names) and names[column]]
    is_title = len(numeric) > 1 and len({*over}) == 1 and over != names[1:2]
    is_setting = len(row.numbers) == 1 and len(numeric) < 4
    is_remark = block.units and not block.rows and BLANK in row.kinds
    unnamed = 0 if block.names and block.rows else 1  # As pandas leaves its index.
    is_full = len(over) >= max(1, len(numeric) - unnamed)
    return names if is_full and not (is_title or is_setting or is_remark) else []


def _as_names(rows: list[Row], at: int, pattern: Pattern) -> list[str]:
    first, *rest = rows[at].cells
    if marker := COMMENT.match(first):
        first = first[marker.end() :].strip('"') if marker[2] or first[0] == "#" else first
    # R names every column but the first, which numbers the rows.
    is_short = len(rest) + 1 == len(pattern.kinds) - 1 > 1
    is_from_r = is_short and any(row.cells[0] == "1" for row in rows[at + 1 : at + 2])
    return [""] * is_from_r + [first, *rest]


def _with_upper_half(names: list[str], row: Row, above: list[str]) -> list[str]:
    """In a header of two rows, the parameters' names stand above blanks or units."""
    cells = list(zip_longest(names, above, row.kinds, fillvalue=""))[: len(names)]
    is_half = any(over for _, over, kind in cells[1:] if kind in (NUMBER, BLANK))
    if is_half and all(kind == NUMBER or is_unit(name) for name, _, kind in cells):
        return [name if kind == NUMBER else over or name for name, over, kind in cells]
    return names


def _holds_grid(row: Row, below: list[Row], names: list[str], pattern: Pattern) -> bool:
    """Whether a row with numbers in it names the columns, as `a, b, 0.1, 0.2, 0.3` does."""
    grid = row.numbers
    others = {c: row.cells[c] for c, kind in enumerate(row.kinds) if kind != NUMBER}
    width = len(row.kinds) + any(r.cells[0] == "1" for r in below[:1])  # R omits the first name.
    if len(grid) < 2 or not below or width <= pattern.numeric[-1]:
        return False
    if not others:  # pandas numbers unnamed columns 0, 1, ..., and writes whole values as 1.0.
        counts = not names and grid == [str(c) for c in range(len(grid))]
        return counts and (len(grid) > 3 or any(c.endswith(".0") for r in below for c in r.cells))
    values = np.array([to_float(cell, "," if "," in cell else ".") for cell in grid[:SAMPLED]])
    is_ordered = len({*values}) > 2 and not 0.1 <= (values[1:] > values[:-1]).mean() <= 0.9
    over = pattern.over_numbers(row)
    words, gaps = over.count(TEXT), over.count(BLANK)
    if names:  # The row above is the header, unless this one is plainly its second half.
        is_units = all(cell != "-" and is_unit(cell) for cell in others.values())
        # A lone blank is a run's missing value, unless the names above only count the points.
        counted = [re.sub(r"\D", "", name) for c, name in enumerate(names) if c not in others]
        is_half = words or gaps > 1 or (gaps and counted[:2] in (["0", "1"], ["1", "2"]))
        return is_ordered and (words > 1 or (is_units and bool(is_half)))
    recurs = (any(r.cells[c : c + 1] == [cell] for r in below) for c, cell in others.items())
    return words > 0 or (is_ordered and not all(recurs))
