"""Tell a table's header from titles, units and data, also when it is made of numbers."""

import re
from typing import NamedTuple

import numpy as np

from guidejax.readers.cells import BLANK, NUMBER, TEXT, is_unit, to_float
from guidejax.readers.sheets import Row
from guidejax.readers.statements import statements

COMMENT = re.compile(r"(#+|%+|!|//)(\s+|$)?")
DEPTH = 4  # Rows of names, units and remarks.
SAMPLED_ROWS = 200


class Block(NamedTuple):
    names: list[str]  # Empty if there is no header.
    units: list[str]
    rows: list[Row]


def padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def without_remarks(rows: list[Row], separator: str) -> tuple[list[Row], list[tuple[int, str]]]:
    """The rows that may be data or names, and the lines that state `name=value`."""
    kept, remarks = [], []
    for row in rows:
        text = (separator or "\t").join(row.cells)
        if "=" not in text:
            kept.append(row)
            continue
        # Among numbers `T=20` is a label, whereas in `speed = 17` the number is the value.
        is_cut = any(cell.endswith("=") for cell in row.cells)
        text = " ".join(row.cells) if is_cut else text
        is_data = NUMBER in row.kinds and not (is_cut or COMMENT.match(text))
        names = [tuple(found) for cell in row.cells if (found := statements(cell))]
        if is_data or len(set(names)) < len(names) or not statements(text):
            kept.append(row)  # Columns that state the same names make a header.
            continue
        remarks.append((row.line, text))
        if not is_cut and _is_header_too(row, len(names), separator):
            kept.append(row)
    return kept, remarks


def _is_header_too(row: Row, stating_cells: int, separator: str) -> bool:
    """Whether a line that states something also names columns, as `x, T (p=1)` does."""
    is_bracketed = [bool(re.match(r"[^=(]+\([^()]*=", cell)) for cell in row.cells]
    if separator == " " and not any(is_bracketed):  # Here every word of a sentence is a cell.
        return False
    return 0 < 2 * stating_cells <= len(row.kinds.replace(BLANK, ""))


def with_header(above: list[Row], run: list[Row], start: int, numeric: list[int]) -> Block:
    """Name a run of rows from the text above it, or from its own top if that holds the grid.

    `run[start]` is the first row that has no text in the `numeric` columns.
    """
    stack = [row._replace(cells=_as_names(row, run[start])) for row in above[-DEPTH:]]
    names, units = _names_and_units(stack, numeric)
    for at in range(min(start, DEPTH) + 1):
        row, body = run[at], run[at + 1 :]
        if body and _is_grid_header(row, body, numeric, names):
            own = _as_names(row, body[0])
            upper = padded(stack[-1].cells if stack else [], len(own))
            # In a header of two rows, the parameters' names stand above blanks or units.
            pairs = list(zip(own, upper, row.kinds.ljust(len(own), BLANK), strict=True))
            is_upper_half = any(over for _, over, kind in pairs[1:] if kind in (NUMBER, BLANK))
            if is_upper_half and all(k == NUMBER or is_unit(c) for c, _, k in pairs):
                own = [cell if kind == NUMBER else over or cell for cell, over, kind in pairs]
            return Block(own, [], body[1:] if is_units_row(body[0], numeric) else body)
    if names and is_units_row(run[0], numeric):
        return Block(names, run[0].cells, run[1:])
    return Block(names, units, run if names else run[start:])


def _as_names(row: Row, data: Row) -> list[str]:
    first, *rest = row.cells
    marker = COMMENT.match(first)
    if marker and (marker[2] or (first[0] == "#" and first[1:] and row.kinds[0] == TEXT)):
        first = first[marker.end() :].strip('"')
    # R names every column but the first, which numbers the rows.
    unnamed = len(row.cells) == len(data.kinds) - 1 > 1 and data.cells[0] == "1"
    return [""] * unnamed + [first, *rest]


def _names_and_units(stack: list[Row], numeric: list[int]) -> tuple[list[str], list[str]]:
    """Walk up from the data: past a row of units, to the nearest row that names the columns."""
    below: Row | None = None
    if stack[2:] and is_units_row(stack[-2], numeric) and BLANK in stack[-1].kinds:
        stack = stack[:-1]  # Names, units, then a row of remarks.
    for row in reversed(stack):
        over = [row.cells[c] for c in numeric if c < len(row.cells) and row.cells[c]]
        is_title = len(numeric) > 1 and over == row.cells[:1]
        is_setting = row.kinds.count(NUMBER) == 1 and len(numeric) < 4
        is_full = len(over) >= max(1, len(numeric) - 1) and not (is_title or is_setting)
        is_distinct = len(set(over)) == len(over)
        if below is not None:
            if is_full and is_distinct and (row.line == below.line - 1 or _repeats(below)):
                return row.cells, below.cells
            break
        if is_units_row(row, numeric) or (is_full and not is_distinct):
            below = row
        elif is_full:
            return row.cells, []
        elif len(row.kinds) > 1:  # A lone remark may stand between the names and the data.
            break
    return (below.cells if below else []), []


def _repeats(row: Row) -> bool:
    cells = list(filter(None, row.cells))
    return len(set(cells)) < len(cells)


def is_units_row(row: Row, numeric: list[int]) -> bool:
    cells = list(zip(row.cells, row.kinds, strict=False))
    known = [is_unit(cell) for cell, _ in cells if cell]
    over = {row.kinds[c : c + 1] for c in numeric}
    numbers = {cell for cell, kind in cells if kind == NUMBER}
    return numbers <= {"1"} and 2 * sum(known) > len(known) and (TEXT in over or NUMBER not in over)


def _is_grid_header(row: Row, below: list[Row], numeric: list[int], names: list[str]) -> bool:
    """Whether a row with numbers in it names the columns, as `a, b, 0.1, 0.2, 0.3` does."""
    cells = list(zip(row.cells, row.kinds, strict=False))
    grid = [cell for cell, kind in cells if kind == NUMBER]
    others = {c: cell for c, (cell, kind) in enumerate(cells) if kind != NUMBER}
    below = below[:SAMPLED_ROWS]
    if not others:  # pandas numbers unnamed columns 0, 1, ..., and writes whole values as 1.0.
        counts = not names and grid == [str(c) for c in range(len(grid))]
        return counts and (len(grid) > 3 or any(c.endswith(".0") for r in below for c in r.cells))
    if len(grid) < 2 or len(cells) + (below[0].cells[0] == "1") <= numeric[-1]:
        return False
    values = np.nan_to_num([to_float(cell, "," if "," in cell else ".") for cell in grid[:50]])
    rising = values[1:] > values[:-1]
    is_ordered = len(grid) > 2 and len(set(values)) > 2 and not 0.1 <= rising.mean() <= 0.9
    over_numbers = [c for c in others if c in numeric]
    words = [others[c] for c in over_numbers if row.kinds[c] == TEXT]
    if names:  # The row above is the header, unless this one is plainly its second half.
        is_units = all(cell != "-" and is_unit(cell) for cell in others.values())
        # A lone blank is a run's missing value, unless the names above only count the points.
        counted = [re.sub(r"\D", "", name) for c, name in enumerate(names) if c not in others]
        is_gap = [*others.values()] == [""] and counted[:2] not in (["0", "1"], ["1", "2"])
        return is_ordered and (len(words) > 1 or (is_units and bool(over_numbers) and not is_gap))
    recurs = (any(r.cells[c : c + 1] == [cell] for r in below) for c, cell in others.items())
    return bool(words) or (is_ordered and not all(recurs))
