"""Find the table in a file, among titles, settings, units, comments and footers.

The commonest pattern of cells shows which columns hold numbers. Rows that fit it are data, and
the rows just above them are the header.
"""

import re
from collections import Counter
from functools import cache
from itertools import groupby, pairwise, takewhile
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from guidejax.errors import InputError
from guidejax.readers.cells import BLANK, MISSING, NUMBER, TEXT
from guidejax.readers.complex_numbers import with_parts
from guidejax.readers.headers import (
    COMMENT,
    Block,
    is_units_row,
    padded,
    with_header,
    without_remarks,
)
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed, option
from guidejax.readers.sheets import Row, Sheet, read_file
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import NoTableError, Remarks, Table
from guidejax.storage.files import FilePath
from guidejax.storage.tables import from_text

DATA, DOUBTFUL, OTHER = "data", "doubtful", "other"

_RULE = re.compile(r"[-=_:+* ]{3,}")
_STATISTIC = r"(grand |sub)?totals?|sum|mean|median|variance|st(d|andard)?\.? ?dev(iation)?"
_STATISTIC_OR_LABEL = r"average|avg|count|(min|max)(imum)?|sd|std?|standard"


class FileOptions(TypedDict, total=False):
    """How a file was saved. Each is found from the file unless it is given."""

    sheet: str | int | None  # A workbook's sheet, by name or 0-based index.
    lines: str | tuple[int, int] | None  # The table's lines, from 1, with its header: "12:240".
    separator: str | None  # One character, "tab" or "space".
    decimal: str | None  # "." or ",".
    encoding: str | None


def read_table(path: FilePath, **options: Unpack[FileOptions]) -> Table:
    """The one table in a file."""
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {listed(unknown)}.")
    if (decimal := options.get("decimal")) not in (None, ".", ","):
        raise InputError(f"{option('decimal')} takes '.' or ',', not {decimal!r}.")
    first, last = _line_range(options.get("lines"))
    sheets = read_file(
        Path(path), options.get("sheet"), options.get("separator"), options.get("encoding")
    )
    if isinstance(sheets, Table):
        return sheets
    tables: list[Table] = []
    remarks: Remarks = ()
    for sheet in sheets:
        rows, remarks = without_remarks(
            [r for r in sheet.rows if first <= r.line <= last], sheet.separator
        )
        if table := _find_table(sheet._replace(rows=rows), remarks, decimal):
            tables.append(with_parts(table))
    if not tables:
        raise NoTableError(
            f"{path} holds no rows of data. If it should, give its {option('separator')}.", remarks
        )
    sizes = [(table.kinds == NUMBER.encode()).sum() for table in tables]
    rivals = [
        t for t, size in zip(tables, sizes, strict=True) if size == max(sizes) or _is_rival(t)
    ]
    if rivals[1:]:
        titles = listed(table.source.removeprefix(f"{Path(path)}, ") for table in rivals)
        raise InputError(f"{path} has tables on {titles}. Choose one with {option('sheet')}.")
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


def _find_table(sheet: Sheet, remarks: Remarks, decimal: str | None) -> Table | None:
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
    stated = {pair for _, text in remarks for pair in statements(text).items()}
    block = _join(sheet.source, blocks, is_sweep=len(dict(stated)) < len(stated))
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
    filled = max(len(row.kinds) for row in body)
    # Of two columns, neither can be taken for the other, whatever their names.
    if sheet.separator == " " and len(block.names) > filled > 2:
        raise InputError(
            f"{sheet.source}: its header has {len(block.names)} names over {filled} columns. Put "
            "quotes round the names that hold spaces, or start below the header with "
            f"{option('lines')} and give the columns by index."
        )
    require_within(sheet.source, width * len(body), "cells")
    cells = np.array([padded(row.cells, width) for row in body], object)
    letters = "".join(row.kinds.ljust(width, BLANK) for row in body).encode()
    kinds = np.frombuffer(bytearray(letters), "S1").reshape(cells.shape)
    names, units = padded(block.names, width), padded(block.units, width)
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
        remarks,
    )


def _weight(kinds: str, count: int) -> tuple[bool, int, int, int]:
    numbers = kinds.count(NUMBER)
    return numbers > 1, count * (1 + min(numbers, 3)), numbers, count * len(kinds)


def _is_rule(row: Row) -> bool:
    return NUMBER not in row.kinds and bool(_RULE.fullmatch("".join(row.cells)))


def _is_comment(row: Row, numbered: bool) -> bool:
    marker = row.kinds[0] == TEXT and COMMENT.match(row.cells[0])
    return bool(marker and (numbered or marker[2] is not None))


def _text_block(rows: list[Row], pattern: str) -> list[Block]:
    """A table without any number, which only a list of designs can be."""
    rows = [row for row in rows if len(row.kinds) == len(pattern)]
    return [Block(rows[0].cells, [], rows[1:])]


def _blocks(rows: list[Row], comments: set[int], pattern: str) -> list[Block]:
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

    def is_other(row: Row) -> bool:
        if row.line in comments or row.line in settings:
            return True
        # "~5" is a spoilt number, where "Points" would be the name of a setting.
        could_be_data = NUMBER in row.kinds and len(row.kinds) == len(pattern)
        return role(row.kinds) == OTHER and not (
            could_be_data and re.search(r"\d", row.cells[numeric[0]])
        )

    settings = (
        _settings(rows, numeric)
        | {
            row.line  # Labels and a grid look like a run, but a row of units gives the header away.
            for row, below in pairwise(rows[:100])
            if labels and TEXT in row.kinds and below.kinds[numeric[-1] :][:1] == TEXT
            if NUMBER not in below.kinds and is_units_row(below, numeric)
        }
    )
    blocks: list[Block] = []
    above: list[Row] = []
    for is_text, group in groupby(rows, is_other):
        run = list(group)
        starts = (at for at, row in enumerate(run) if role(row.kinds) == DATA)
        if is_text or (start := next(starts, None)) is None:
            above += run
            continue
        block = with_header(above, run, start, numeric)
        if blocks and all(row.line in comments for row in above) and not block.names:
            blocks[-1].rows.extend(run)
        else:
            blocks += _split_at_repeats(block)
        above = []
    return blocks


def _is_named(row: Row) -> bool:
    return row.kinds.lstrip(BLANK)[0] == TEXT


def _settings(rows: list[Row], numeric: list[int]) -> set[int]:
    """The lines of named values, such as `Width, 5`, before the table or set apart after it."""

    def is_setting(row: Row) -> bool:
        return _is_named(row) and len(row.kinds) <= numeric[-1]

    def is_footer(row: Row) -> bool:
        return is_setting(row) or row.kinds[numeric[0] :][:1] == TEXT

    before = list(takewhile(is_setting, rows))
    after = len(rows) - len(list(takewhile(is_footer, reversed(rows))))
    gaps = (at for at in range(max(after, 1), len(rows)) if rows[at].line > rows[at - 1].line + 1)
    return {row.line for row in before + rows[next(gaps, len(rows)) :]}


def _split_at_repeats(block: Block) -> list[Block]:
    """Appended files repeat their header, which passes for data if it holds the grid."""
    parts = groupby(block.rows, lambda row: row.cells == block.names)
    return [block._replace(rows=list(rows)) for is_header, rows in parts if not is_header]


def _join(source: str, blocks: list[Block], is_sweep: bool) -> Block:
    """Join the blocks that continue one table, and refuse to choose between two tables."""
    if (
        blocks[1:]
        and blocks[1].names
        and not blocks[0].names
        and all(map(_is_named, blocks[0].rows))
    ):
        blocks = blocks[1:]  # Named values without a header are settings.
    tables = [blocks[0]]
    seen = {_content(blocks[0])} if blocks[1:] else set()
    for block in blocks[1:]:
        last = tables[-1]
        if is_sweep and _subjects(block) == _subjects(last):  # Two designs may give one curve.
            last.rows.extend(block.rows)
            continue
        if block.names and (content := _content(block)) in seen:
            continue
        if block.names:
            seen.add(content)
        # A row or two of numbers in a preamble or a footer are not part of the table.
        is_footer = len(block.rows) < 3 and block.rows[0].line - last.rows[-1].line > 2
        is_preamble = len(last.rows) < 3 and not last.names
        if block.names == last.names != [] or not (block.names or is_footer or is_preamble):
            last.rows.extend(block.rows)
        else:
            tables.append(block)
    largest = max(tables, key=lambda table: len(table.rows))
    fewest = 3 if is_sweep else max(3, len(largest.rows) / 10)
    rivals = [table for table in tables if table is largest or len(table.rows) >= fewest]
    if rivals[1:]:
        spans = listed(f"{table.rows[0].line}:{table.rows[-1].line}" for table in rivals)
        raise InputError(
            f"{source} holds several tables, with data on lines {spans}. Choose one, with its "
            f"header, by {option('lines')}."
        )
    return largest


def _subjects(block: Block) -> list[str]:
    """A block's names, without what is particular to its run, as in CST's `S1,1 (7)`."""
    return [subject(re.sub(r"\(\d+\)", "", name)) for name in block.names]


def _content(block: Block) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(row.cells) for row in block.rows)


def _without_summary(rows: list[Row]) -> list[Row]:
    """Drop closing rows such as `Total` and `Mean`, unless the data has such labels too."""

    def label(row: Row) -> str:
        return next(filter(None, row.cells))

    def says(words: str, row: Row) -> bool:
        return bool(re.fullmatch(f"({words})[.:]?", label(row), re.IGNORECASE))

    uses, end = Counter(map(label, rows)), len(rows)
    while end and (
        says(_STATISTIC, rows[end - 1])
        or (says(_STATISTIC_OR_LABEL, rows[end - 1]) and uses[label(rows[end - 1])] == 1)
    ):
        end -= 1
    data, closing = rows[:end], rows[end:]
    if not data or {*map(label, data)} & {*map(label, closing)}:
        return rows
    # "SD" or "max" may well name a design, if the row is filled in like the others.
    is_summary = (
        says(f"{_STATISTIC}|average|avg", row) or row.kinds != data[-1].kinds for row in closing
    )
    return data if any(is_summary) else rows
