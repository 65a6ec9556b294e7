"""Find the one table in a file, among titles, settings, comments and other tables."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TypedDict, Unpack

import numpy as np

from guidejax.readers import sheets
from guidejax.readers.blocks import FEWEST_ROWS, Block, find_blocks, one_table
from guidejax.readers.cells import BLANK, NUMBER, TEXT, decimal_marks
from guidejax.readers.complex_numbers import with_parts
from guidejax.readers.limits import require_small_file, require_within
from guidejax.readers.messages import listed, refusal
from guidejax.readers.rows import COMMENT, UsualRow
from guidejax.readers.sheets import Row, Sheet
from guidejax.readers.standards import read_standard
from guidejax.readers.statements import statements, varying_names
from guidejax.readers.table import Series, Table
from guidejax.storage.files import FilePath
from guidejax.storage.inputs import reading
from guidejax.storage.tables import unescaped

SAMPLED_CELLS = 5_000  # These show the file's decimal mark.
_RULED_LINE = re.compile(r"[-=_:+* ]{3,}")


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
        raise table.error("it holds no rows of data. If it has some, give --separator.")
    return table


def find_table(path: Path, options: FileOptions) -> Table:
    """As `read_table`, but a file without data gives a table without rows."""
    if unknown := options.keys() - FileOptions.__optional_keys__:
        raise TypeError(f"Unexpected keyword arguments: {listed(unknown)}.")
    if (decimal := options.get("decimal")) not in (None, ".", ","):
        raise refusal(f"Give --decimal '.' or ',', not {decimal!r}.")
    first, last = _line_range(options.get("lines"))
    with reading(path, "text or a workbook", *sheets.PARSER_ERRORS):
        require_small_file(path)
        data = path.read_bytes()
        if data.startswith(sheets.WORKBOOK_SIGNATURES):
            found = list(sheets.workbook_sheets(path, data, options.get("sheet")))
        else:
            text = sheets.decode(path, data, options.get("encoding"))
            if (table := read_standard(path, text)) is not None:
                return table
            found = [sheets.text_sheet(path, text, options.get("separator"))]
    found = [s._replace(rows=[row for row in s.rows if first <= row.line <= last]) for s in found]
    table = _table_in(found[0] if len(found) == 1 else _choose_sheet(path, found), decimal)
    if len(found) > 1:
        table.notes.append(f"Read {table.source}.")
    return with_parts(table)


def _line_range(lines: str | tuple[int, int] | None) -> tuple[float, float]:
    try:
        first, last = re.split("[:-]", lines) if isinstance(lines, str) else lines or ("", "")
        return float(first or 1), float(last or "inf")
    except TypeError, ValueError:
        raise refusal(f"Give --lines first:last, not {lines!r}.") from None


def _choose_sheet(path: Path, found: list[Sheet]) -> Sheet:
    """The only sheet that holds a table, or else the one with the most numbers."""
    counts = [[row.kinds.count(NUMBER) for row in sheet.rows] for sheet in found]
    tables = [s for s, c in zip(found, counts, strict=True) if sum(n > 1 for n in c) >= FEWEST_ROWS]
    if len(tables) > 1:
        titles = listed(sheet.source.removeprefix(f"{path}, ") for sheet in tables)
        raise refusal(f"{path} has tables on {titles}. Choose one with --sheet.")
    if not found:
        return Sheet(str(path), [])
    return tables[0] if tables else found[np.argmax(list(map(sum, counts)))]


def _table_in(sheet: Sheet, decimal: str | None) -> Table:
    remarks = {row.line: text for row in sheet.rows if (text := _remark(row, sheet.separator))}
    rows = [r for r in sheet.rows if r.line not in remarks or _is_also_header(r, sheet.separator)]
    rows = [r for r in rows if NUMBER in r.kinds or not _RULED_LINE.fullmatch("".join(r.cells))]
    table = Table(sheet.source, np.zeros(0, int), remarks=list(remarks.items()))
    usual = UsualRow(rows)
    if not (blocks := find_blocks(rows, usual)):
        return table
    is_sweep = bool(varying_names(map(statements, remarks.values())))
    block = one_table(sheet.source, blocks, is_sweep)
    if block.names and sheet.separator:
        _require_names_to_fit(sheet, block)
    lines = [row.line for row in block.rows]
    used = set(lines)
    unused = [row for row in rows if row.line > lines[0] and row.line not in used]
    if left := [row.line for row in unused if not usual.is_comment(row)]:
        table.notes.append(f"Left out {len(left):,} line(s) that are not data: {listed(left)}.")
    series = _columns(sheet.source, block)
    decimal = decimal or _decimal_mark(block.rows, sheet.separator)
    return replace(table, lines=np.array(lines), series=series, decimal=decimal)


def _remark(row: Row, separator: str) -> str:
    """The row's text, if it states `name=value` for the rows below it."""
    if TEXT not in row.kinds or "=" not in (text := (separator or "\t").join(row.cells)):
        return ""
    if any(cell.endswith("=") for cell in row.cells):  # In `speed = 17` the number is the value.
        return " ".join(row.cells)
    if row.numbers and not COMMENT.match(text):  # Among numbers, `T=20` is a label.
        return ""
    names = [tuple(stated) for cell in row.cells if (stated := statements(cell))]
    is_header = len({*names}) < len(names)  # Its columns state the same names.
    return text if statements(text) and not is_header else ""


def _is_also_header(remark: Row, separator: str) -> bool:
    """Whether a remark names the columns as well, as `x, T (p=1)` does."""
    stating = [cell for cell in remark.cells if statements(cell)]
    # Between spaces, every word of a sentence is a cell, so only brackets show a header.
    if separator == " " and not any(re.match(r"[^=(]+\([^()]*=", cell) for cell in stating):
        return False
    return 0 < len(stating) <= len(remark.kinds.replace(BLANK, "")) / 2


def _require_names_to_fit(sheet: Sheet, block: Block) -> None:
    """Refuse a header whose names would stand above the wrong columns."""
    first_of_kind = {row.kinds: row for row in reversed(block.rows)}
    names, widest = len(block.names), max(map(len, first_of_kind))
    if row := min((r for r in first_of_kind.values() if NUMBER in r.kinds[names:]), default=None):
        raise refusal(
            f"{sheet.source}, line {row.line}: it has {len(row.kinds)} cells, but the header has "
            f"{names}. Quote cells that hold the separator, or give --separator."
        )
    if sheet.separator == " " and names > widest > 2:  # Two columns are read without their names.
        raise refusal(
            f"{sheet.source}: its header has {names} names over {widest} columns. Put quotes round "
            "the names that hold spaces, or start below the header with --lines and give the "
            "columns by index."
        )


def _columns(source: str, block: Block) -> list[Series]:
    """The block's columns, but for those that have neither a name nor a cell."""
    texts = [block.names, block.units, *(row.cells for row in block.rows)]
    width = max(map(len, texts))
    require_within(source, width * len(block.rows), "cells")
    padded = [row if len(row) == width else row + [""] * (width - len(row)) for row in texts]
    letters = np.array([row.kinds.ljust(width, BLANK) for row in block.rows]).view("U1")
    columns = zip(np.array(padded, object).T, letters.reshape(-1, width).T, strict=True)
    return [
        Series(" ".join(unescaped(column[0]).split()), column[2:], kinds, unit=column[1])
        for column, kinds in columns
        if column[0] or any(column[2:])
    ]


def _decimal_mark(rows: list[Row], separator: str) -> str | None:
    """The mark that the numbers prove; else a point, unless the file hints at a comma."""
    step = 1 + len(rows) * len(rows[0].cells) // SAMPLED_CELLS
    numbers = [number for row in rows[::step] for number in row.numbers]
    if len(marks := decimal_marks(numbers)) == 1:
        return marks.pop()
    return None if separator == ";" or "," in "".join(numbers) else "."
