"""Find the table in a file, among titles, settings, units, comments and footers.

The commonest pattern of cells shows which columns hold numbers. Rows that fit it are data, and
the rows just above them are the header.
"""

import re
from collections import Counter
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypedDict

import numpy as np

from guidejax.errors import InputError
from guidejax.readers.cells import BLANK, MISSING, NUMBER, TEXT, is_unit, to_float
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed, option
from guidejax.readers.sheets import Row, Sheet, read_sheets
from guidejax.readers.table import Table
from guidejax.storage.files import FilePath
from guidejax.storage.tables import from_text

HEADER_DEPTH = 4
DATA, DOUBTFUL, OTHER = "data", "doubtful", "other"

_COMMENT = re.compile(r"(#+|%+|!|//)(\s+|$)?")
_RULE = re.compile(r"[-=_:+* ]{3,}")
_SUMMARY = re.compile(
    r"((grand |sub)?totals?|sum|mean|average|avg|median|(min|max)(imum)?|count|variance|sd"
    r"|st(d|andard)?\.? ?(dev(iation)?)?)[.:]?",
    re.IGNORECASE,
)


class FileOptions(TypedDict, total=False):
    """How a file was saved. Each is found from the file unless it is given."""

    sheet: str | int | None  # A workbook's sheet, by name or 0-based index.
    lines: str | tuple[int, int] | None  # The table's lines, from 1, with its header: "12:240".
    separator: str | None  # One character, "tab" or "space".
    decimal: str | None  # "." or ",".
    encoding: str | None


class NoTableError(InputError):
    """The file holds no rows of data."""


class _Block(NamedTuple):
    names: list[str]
    units: list[str]
    rows: list[Row]
    first_line: int


def read_table(
    path: FilePath,
    *,
    sheet: str | int | None = None,
    lines: str | tuple[int, int] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """The one table in a text file or a workbook."""
    if decimal not in (None, ".", ","):
        raise InputError(f"{option('decimal')} takes '.' or ',', not {decimal!r}.")
    first, last = _line_range(lines)
    tables = []
    for found in read_sheets(Path(path), sheet, separator, encoding):
        rows = [row for row in found.rows if first <= row.line <= last]
        if table := _find_table(found._replace(rows=rows), decimal):
            tables.append(table)
    if not tables:
        raise NoTableError(
            f"{path} holds no rows of data. If it should, give its {option('separator')}."
        )
    sizes = [(table.kinds == NUMBER.encode()).sum() for table in tables]
    rivals = [
        t for t, size in zip(tables, sizes, strict=True) if size == max(sizes) or _is_rival(t)
    ]
    if rivals[1:]:
        sheets = listed(table.source.removeprefix(f"{Path(path)}, ") for table in rivals)
        raise InputError(f"{path} has tables on {sheets}. Choose one with {option('sheet')}.")
    if tables[1:]:
        rivals[0].notes.append(f"Read {rivals[0].source}.")
    return rivals[0]


def _is_rival(table: Table) -> bool:
    return ((table.kinds == NUMBER.encode()).sum(1) >= 2).sum() >= 3


def _line_range(lines: str | tuple[int, int] | None) -> tuple[float, float]:
    try:
        first, last = re.split("[:-]", lines) if isinstance(lines, str) else lines or ("", "")
        return float(first or 1), float(last or "inf")
    except (TypeError, ValueError):
        raise InputError(f"{option('lines')} takes first:last, not {lines!r}.") from None


def _find_table(sheet: Sheet, decimal: str | None) -> Table | None:
    rows = [row for row in sheet.rows if not _is_rule(row)]
    # "#12" is a comment among rows that start with numbers, and otherwise a label.
    numbered = any(row.kinds[0] == NUMBER for row in rows)
    comments = {row.line for row in rows if _is_comment(row, numbered)}
    patterns = Counter(row.kinds for row in rows if row.line not in comments)
    if not patterns:
        return None
    pattern = max(patterns, key=lambda kinds: _weight(kinds, patterns[kinds]))
    blocks = _blocks(rows, comments, pattern) if NUMBER in pattern else _text_block(rows, pattern)
    if not (blocks := [block for block in blocks if block.rows]):
        return None
    block = _join(sheet.source, blocks)
    body, notes = _without_summary(block.rows), []
    used = {row.line for row in body} | comments
    if left := [r.line for r in rows if r.line > body[0].line and r.line not in used]:
        notes.append(f"Left out {len(left):,} line(s) that are not data: {listed(left)}.")

    width = max(len(block.names), len(pattern))
    for row in body:
        if sheet.separator and block.names and NUMBER in row.kinds[len(block.names) :]:
            raise InputError(
                f"{sheet.source}, line {row.line}: it has {len(row.kinds)} cells, but the header "
                f"has {len(block.names)}. Quote cells that hold the separator, or give "
                f"{option('separator')}."
            )
        width = max(width, len(row.kinds))
    require_within(sheet.source, width * len(body), "cells")
    cells = np.array([_padded(row.cells, width) for row in body], object)
    letters = "".join(row.kinds.ljust(width, BLANK) for row in body).encode()
    kinds = np.frombuffer(letters, "S1").reshape(cells.shape)
    names, units = _padded(block.names, width), _padded(block.units, width)
    kept = [c for c, filled in enumerate((kinds != BLANK.encode()).any(0)) if filled or names[c]]
    return Table(
        sheet.source,
        [" ".join(from_text(names[c]).split()) for c in kept],
        [units[c] for c in kept],
        cells[:, kept],
        kinds[:, kept],
        np.array([row.line for row in body]),
        notes,
        decimal,
        sheet.separator,
    )


def _weight(kinds: str, count: int) -> tuple[bool, int, int, int]:
    numbers = kinds.count(NUMBER)
    return numbers > 1, count * min(numbers, 3), numbers, count * len(kinds)


def _is_rule(row: Row) -> bool:
    return NUMBER not in row.kinds and bool(_RULE.fullmatch("".join(row.cells)))


def _is_comment(row: Row, numbered: bool) -> bool:
    marker = row.kinds[0] == TEXT and _COMMENT.match(row.cells[0])
    return bool(marker and (numbered or marker[2] is not None))


def _padded(cells: list[str], width: int) -> list[str]:
    return cells if len(cells) == width else (cells + [""] * width)[:width]


def _text_block(rows: list[Row], pattern: str) -> list[_Block]:
    """A table without any number, which only a list of designs can be."""
    rows = [row for row in rows if len(row.kinds) == len(pattern)]
    return [_Block(rows[0].cells, [], rows[1:], rows[0].line)]


def _blocks(rows: list[Row], comments: set[int], pattern: str) -> list[_Block]:
    """Each unbroken run of data, with its header."""
    numeric = [c for c, kind in enumerate(pattern) if kind == NUMBER]
    labels = [c for c, kind in enumerate(pattern) if kind == TEXT]

    @cache
    def role(kinds: str) -> str:
        kinds = kinds.ljust(len(pattern), BLANK)
        found = Counter(kinds[c] for c in numeric)
        if not found[NUMBER]:  # A failed run keeps its labels.
            labelled = all(kinds[c] == TEXT for c in labels) and not found[TEXT]
            filled = len(kinds) - kinds.count(BLANK)
            return DOUBTFUL if labelled and labels and (filled > 1 or MISSING in kinds) else OTHER
        if not found[TEXT]:
            return DATA
        is_setting = kinds[numeric[0]] == TEXT and found[NUMBER] < 2
        return OTHER if is_setting else DOUBTFUL

    def row_role(row: Row) -> str:
        found = OTHER if row.line in comments else role(row.kinds)
        if found == OTHER and NUMBER in row.kinds and row.line not in comments:
            # "~5" is a spoilt number, where "Points" would be the name of a setting.
            spoilt = re.fullmatch(r"\W*\d.*|.* \d*[.,]\d+", row.cells[numeric[0]])
            return DOUBTFUL if spoilt and len(row.kinds) == len(pattern) else OTHER
        return found

    blocks: list[_Block] = []
    above: list[Row] = []
    for is_other, group in groupby(rows, lambda row: row_role(row) == OTHER):
        run = list(group)
        start = (
            None
            if is_other
            else next((i for i, r in enumerate(run) if role(r.kinds) == DATA), None)
        )
        if start is None and (is_other or not blocks or above[1:]):
            above += run
            continue
        blocks += _split_at_repeats(_with_header(above, run, start or 0, numeric))
        above = []
    return blocks


def _with_header(above: list[Row], run: list[Row], start: int, numeric: list[int]) -> _Block:
    """Take the header from the text above a run of data, or from the run if it holds the grid."""
    width = numeric[-1] + 1
    stack = [_header_cells(row, run[start]) for row in above[-HEADER_DEPTH:]]
    names, units = _names_and_units(stack, above[-HEADER_DEPTH:], numeric)
    for at, row in reversed(list(enumerate(run[: start + 1]))):
        if _is_grid_header(row, run[at + 1 :], numeric, bool(names)):
            own = _header_cells(row, run[at + 1]) if run[at + 1 :] else row.cells
            upper = _padded(stack[-1] if stack else [], len(own))
            # In a header of two rows, the parameters' names stand above blanks or units.
            two_rows = all(is_unit(c) or k == NUMBER for c, k in zip(own, row.kinds, strict=False))
            if two_rows and sum(map(bool, upper)) > 1:
                kinds = row.kinds.ljust(len(own), BLANK)
                own = [
                    c if k == NUMBER else u or c for c, u, k in zip(own, upper, kinds, strict=True)
                ]
            body = run[at + 1 :]
            return _Block(own, [], body[1:] if body and _is_units(body[0]) else body, row.line)
    if names and _is_units(run[0]):
        units, run = run[0].cells, run[1:]
    first_line = run[0].line if run else 0
    return _Block(names, _padded(units, width), run if names else run[start:], first_line)


def _header_cells(row: Row, data: Row) -> list[str]:
    first, *rest = row.cells
    marker = _COMMENT.match(first)
    if marker and (marker[2] or (first[0] == "#" and first[1:] and row.kinds[0] == TEXT)):
        first = first[marker.end() :]
    # R names every column but the first, which numbers the rows.
    unnamed = len(row.cells) == len(data.kinds) - 1 > 1 and data.cells[0] == "1"
    return [""] * unnamed + [first, *rest]


def _names_and_units(
    stack: list[list[str]], rows: list[Row], numeric: list[int]
) -> tuple[list[str], list[str]]:
    names: list[str] = []
    units: list[str] = []
    for cells, row in zip(stack[::-1], rows[::-1], strict=True):
        over = [cells[c] for c in numeric if c < len(cells) and cells[c]]
        is_full = len(over) >= len(numeric) - 1 and len(over) > (
            len(numeric) > 1 and bool(cells[0])
        )
        is_setting = row.kinds.count(NUMBER) == 1 and len(numeric) < 4
        if _is_units(row) and not units:
            names, units = cells if is_full else [], cells
        elif is_full and not is_setting:
            if names and not units:  # The row below repeats itself, so it holds unknown units.
                return (cells, names) if len(set(over)) == len(over) else (names, [])
            if len(set(over)) == len(over) or units:
                return cells, units
            names = cells
        elif names or TEXT not in row.kinds or not _COMMENT.match(row.cells[0]):
            break
    return names, [] if names is units else units


def _is_units(row: Row) -> bool:
    cells = [_COMMENT.sub("", row.cells[0], 1) if row.cells[0] != "%" else "", *row.cells[1:]]
    known = [is_unit(cell) for cell in cells if cell]
    numbers = {cell for cell, kind in zip(cells, row.kinds, strict=False) if kind == NUMBER}
    return numbers <= {"1"} and sum(known) > len(numbers) and 2 * sum(known) > len(known)


def _is_grid_header(row: Row, below: list[Row], numeric: list[int], has_names: bool) -> bool:
    """Whether a row with numbers in it names the columns, as `a, b, 0.1, 0.2, 0.3` does."""
    cells = list(zip(row.cells, row.kinds.ljust(len(row.cells), BLANK), strict=True))
    grid = [cell for cell, kind in cells if kind == NUMBER]
    others = [(c, cell) for c, (cell, kind) in enumerate(cells[: len(row.kinds)]) if kind != NUMBER]
    if not others:  # pandas numbers unnamed columns 0, 1, ..., and writes whole values as 1.0.
        counts = grid == [str(c) for c in range(len(grid))] and not has_names
        return counts and any(cell.endswith(".0") for r in below[:200] for cell in r.cells)
    if len(grid) < 2 or len(row.kinds) < numeric[-1]:
        return False
    over_numbers = [cell for c, cell in others if c in numeric]
    values = [to_float(cell, "," if "," in cell else ".") for cell in grid]
    steps = np.diff(values[:50]) if np.isfinite(values[:50]).all() else np.zeros(1)
    is_ordered = len(grid) > 2 and max((steps > 0).mean(), (steps < 0).mean()) > 0.9
    if has_names:
        is_spoilt = any(not is_unit(cell) and re.search(r"\d", cell) for cell in over_numbers)
        units_only = all(cell != "-" and is_unit(cell) for _, cell in others)
        return (
            bool(over_numbers)
            and not is_spoilt
            and (
                (is_ordered and units_only)
                or (TEXT in row.kinds and len(over_numbers) > 1 and is_ordered)
            )
        )
    if any(row.kinds[c] == TEXT for c, _ in others if c in numeric):
        return True
    is_label = [any(r.cells[c : c + 1] == [cell] for r in below[:200]) for c, cell in others]
    return is_ordered and not all(is_label)


def _split_at_repeats(block: _Block) -> list[_Block]:
    """Appended files repeat their header, which passes for data if it holds the grid."""
    parts = groupby(block.rows, lambda row: row.cells == block.names)
    return [block._replace(rows=list(rows)) for is_header, rows in parts if not is_header]


def _join(source: str, blocks: list[_Block]) -> _Block:
    """Join the blocks that continue one table, and refuse to choose between two tables."""
    tables = [blocks[0]]
    seen = {_content(blocks[0])} if blocks[1:] else set()
    for block in blocks[1:]:
        last = tables[-1]
        if block.names and (content := _content(block)) in seen:
            continue
        if block.names:
            seen.add(content)
        gap = block.rows[0].line - last.rows[-1].line
        is_scrap = len(block.rows) < 3 and gap > 3
        if block.names == last.names != [] or not (block.names or is_scrap):
            last.rows.extend(block.rows)
        else:
            tables.append(block)
    largest = max(tables, key=lambda table: len(table.rows))
    rivals = [t for t in tables if t is largest or len(t.rows) >= max(3, len(largest.rows) / 10)]
    if rivals[1:]:
        spans = listed(f"{table.rows[0].line}:{table.rows[-1].line}" for table in rivals)
        raise InputError(
            f"{source} holds several tables, with data on lines {spans}. Choose one, with its "
            f"header, by {option('lines')}."
        )
    return largest


def _content(block: _Block) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(row.cells) for row in block.rows)


def _without_summary(rows: list[Row]) -> list[Row]:
    """Drop closing rows such as `Total` and `Mean`, unless the data has such labels too."""

    def label(row: Row) -> str:
        return next(filter(None, row.cells))

    end = len(rows)
    while end and _SUMMARY.fullmatch(label(rows[end - 1])):
        end -= 1
    is_label = end < len(rows) and any(_SUMMARY.fullmatch(label(row)) for row in rows[:end])
    return rows if is_label or end < 2 else rows[:end]
