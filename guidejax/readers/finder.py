"""Find the one table in a file, among titles, settings, comments and other tables."""

import re
from collections import Counter
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from guidejax.readers.blocks import COMMENT, FEWEST_ROWS, Block, Pattern, find_blocks
from guidejax.readers.cells import BLANK, NUMBER, decimal_marks
from guidejax.readers.complex_numbers import with_parts
from guidejax.readers.limits import require_within
from guidejax.readers.messages import listed, refusal
from guidejax.readers.sheets import Row, Sheet, read_file
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Table
from guidejax.storage.files import FilePath
from guidejax.storage.tables import from_text

SAMPLED_CELLS = 5_000  # These show the file's decimal mark.
_RULE = re.compile(r"[-=_:+* ]{3,}")
_SUMMARY = r"(grand |sub)?totals?|sum|mean|average|avg|median|variance|st(d|andard)?\.? ?dev\w*"
_SUMMARY_OR_LABEL = rf"({_SUMMARY}|count|(min|max)(imum)?|sd|std)[.:]?"


class FileOptions(TypedDict, total=False):
    """How a file was saved. Each is found from the file unless it is given."""

    sheet: str | int | None  # A workbook's sheet, by name or 0-based index.
    lines: str | tuple[int, int] | None  # The table's lines, from 1, with its header: "12:240".
    separator: str | None  # One character, "tab" or "space".
    decimal: str | None  # "." or ",".
    encoding: str | None


def read_table(path: FilePath, **options: Unpack[FileOptions]) -> Table:
    """The one table in a file."""
    if not len(table := find_table(Path(path), options)):
        raise table.error("it holds no rows of data. If it should, give --separator.")
    return table


def find_table(path: Path, options: FileOptions) -> Table:
    """As `read_table`, but a file without data gives a table without rows."""
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {listed(unknown)}.")
    if (decimal := options.get("decimal")) not in (None, ".", ","):
        raise refusal(f"Give --decimal '.' or ',', not {decimal!r}.")
    first, last = _line_range(options.get("lines"))
    found = read_file(path, options.get("sheet"), options.get("separator"), options.get("encoding"))
    if isinstance(found, Table):
        return found
    sheets = [s._replace(rows=[r for r in s.rows if first <= r.line <= last]) for s in found]
    full = [s for s in sheets if sum(r.kinds.count(NUMBER) > 1 for r in s.rows) >= FEWEST_ROWS]
    if full[1:]:
        titles = listed(sheet.source.removeprefix(f"{path}, ") for sheet in full)
        raise refusal(f"{path} has tables on {titles}. Choose one with --sheet.")
    sheet = max(full or sheets, key=lambda s: sum(row.kinds.count(NUMBER) for row in s.rows))
    table = _table(sheet, decimal)
    if sheets[1:]:
        table.notes.append(f"Read {table.source}.")
    return with_parts(table)


def _line_range(lines: str | tuple[int, int] | None) -> tuple[float, float]:
    try:
        first, last = re.split("[:-]", lines) if isinstance(lines, str) else lines or ("", "")
        return float(first or 1), float(last or "inf")
    except (TypeError, ValueError):
        raise refusal(f"Give --lines first:last, not {lines!r}.") from None


def _table(sheet: Sheet, decimal: str | None) -> Table:
    remarks = {row.line: text for row in sheet.rows if (text := _remark(row, sheet.separator))}
    rows = [r for r in sheet.rows if r.line not in remarks or _also_names(r, sheet.separator)]
    rows = [r for r in rows if NUMBER in r.kinds or not _RULE.fullmatch("".join(r.cells))]
    pattern = Pattern(rows)
    if not (blocks := find_blocks(rows, pattern)):
        return Table(sheet.source, np.zeros(0, int), remarks=[*remarks.items()])
    stated = {pair for text in remarks.values() for pair in statements(text).items()}
    block = _joined(sheet.source, blocks, is_sweep=len(dict(stated)) < len(stated))
    body = _without_summary(block.rows)
    if block.names and sheet.separator:
        _require_names_to_fit(sheet, len(block.names), body)
    texts = [block.names, block.units, *(row.cells for row in body)]
    require_within(sheet.source, (width := max(map(len, texts))) * len(body), "cells")
    padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in texts]
    columns = np.array(padded, object).T
    kept = [column for column in columns if column[0] or any(column[2:])]
    table = Table(
        sheet.source,
        np.array([row.line for row in body]),
        names=[" ".join(from_text(column[0]).split()) for column in kept],
        cells=[column[2:] for column in kept],
        units={at: column[1] for at, column in enumerate(kept)},
        decimal=decimal or _decimal_mark(body[:: 1 + columns.size // SAMPLED_CELLS], sheet),
        remarks=[*remarks.items()],
    )
    used = {row.line for row in body}
    unused = [row for row in rows if row.line > body[0].line and row.line not in used]
    if left := [row.line for row in unused if not pattern.is_comment(row)]:
        table.notes.append(f"Left out {len(left):,} line(s) that are not data: {listed(left)}.")
    return table


def _remark(row: Row, separator: str) -> str:
    """The row's text, if it states `name=value` for the rows below it."""
    if "=" not in (text := (separator or "\t").join(row.cells)):
        return ""
    if any(cell.endswith("=") for cell in row.cells):  # In `speed = 17` the number is the value.
        return " ".join(row.cells)
    if row.numbers and not COMMENT.match(text):  # Among numbers, `T=20` is a label.
        return ""
    names = [tuple(found) for cell in row.cells if (found := statements(cell))]
    is_header = len({*names}) < len(names)  # Its columns state the same names.
    return text if statements(text) and not is_header else ""


def _also_names(row: Row, separator: str) -> bool:
    """Whether a remark names the columns as well, as `x, T (p=1)` does."""
    stating = [cell for cell in row.cells if statements(cell)]
    # Between spaces, every word of a sentence is a cell.
    if separator == " " and not any(re.match(r"[^=(]+\([^()]*=", cell) for cell in stating):
        return False
    return 0 < 2 * len(stating) <= len(row.kinds.replace(BLANK, ""))


def _joined(source: str, blocks: list[Block], is_sweep: bool) -> Block:
    """Join the blocks that have one header, and refuse to choose between two tables."""
    if blocks[1:] and not blocks[0].names and all(r.is_labelled for r in blocks[0].rows):
        blocks = blocks[1:]  # Named values without a header are settings.
    tables: dict[tuple[str, ...], Block] = {}
    seen = set()
    for block in blocks:
        # In a sweep, names such as CST's `S1,1 (7)` count the runs, and two runs may be equal.
        key = (subject(re.sub(r"\(\d+\)", "", n)) if is_sweep else n for n in block.names)
        content = "\n".join("\t".join(row.cells) for row in block.rows)
        if is_sweep or content not in seen:
            tables.setdefault(tuple(key), Block(block.names, block.units)).rows += block.rows
        seen.add(content)
    largest = max(tables.values(), key=lambda table: len(table.rows))
    fewest = max(FEWEST_ROWS, 0 if is_sweep else len(largest.rows) / 10)
    if len(rivals := [table for table in tables.values() if len(table.rows) >= fewest]) > 1:
        spans = listed(f"{table.rows[0].line}:{table.rows[-1].line}" for table in rivals)
        raise refusal(
            f"{source} holds several tables, with data on lines {spans}. Choose one, with its "
            "header, by --lines."
        )
    return largest


def _without_summary(rows: list[Row]) -> list[Row]:
    """Drop closing rows such as `Total` and `Mean`. Alone, `SD` or `max` may name a design."""
    labels = [next(filter(None, row.cells)).casefold() for row in rows]
    uses, end = Counter(labels), len(rows)
    while (
        end > 1 and uses[labels[end - 1]] == 1 and re.fullmatch(_SUMMARY_OR_LABEL, labels[end - 1])
    ):
        end -= 1
    return rows[:end] if any(re.match(_SUMMARY, label) for label in labels[end:]) else rows


def _require_names_to_fit(sheet: Sheet, names: int, body: list[Row]) -> None:
    if row := next((row for row in body if NUMBER in row.kinds[names:]), None):
        raise refusal(
            f"{sheet.source}, line {row.line}: it has {len(row.kinds)} cells, but the header has "
            f"{names}. Quote cells that hold the separator, or give --separator."
        )
    filled = max(len(row.kinds) for row in body)
    if sheet.separator == " " and names > filled > 2:  # Two columns are read without their names.
        raise refusal(
            f"{sheet.source}: its header has {names} names over {filled} columns. Put quotes round "
            "the names that hold spaces, or start below the header with --lines and give the "
            "columns by index."
        )


def _decimal_mark(rows: list[Row], sheet: Sheet) -> str | None:
    """The mark that the numbers prove; else a point, unless the file hints at a comma."""
    numbers = [number for row in rows for number in row.numbers]
    if len(marks := decimal_marks(numbers)) == 1:
        return marks.pop()
    return None if sheet.separator == ";" or "," in "".join(numbers) else "."
