"""A text file or a workbook as numbered rows of text cells."""

import csv
import io
import re
import unicodedata
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import python_calamine as calamine
from charset_normalizer import from_bytes

from guidejax.readers.cells import BLANK, NUMBER, TEXT, is_ambiguous, is_unit, kinds
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.messages import listed, refusal

PARSER_ERRORS = csv.Error, calamine.CalamineError
WORKBOOK_SIGNATURES = b"PK\3\4", b"\xd0\xcf\x11\xe0"  # Of .xlsx and .ods, and of .xls.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
ANY_TEXT = 10  # A `threshold` so high that no reading is turned down for its odd characters.
FIRST_CHARACTERS, MOST_NULS = 4096, 64  # A file that starts with more NULs is binary.
SEPARATORS = "\t;|, "  # In the order in which they are trusted.
SAMPLED_LINES, SAMPLED_CHARACTERS = 60, 500  # These show the separator.

# Between spaces, a cell is text in quotes, or a word with any comment mark and unit: `% t (s)`.
_WORD = re.compile(r'"[^"]*"|(?:^[#%]+ +)?(?:[^\s(\[]\S* [(\[][^()\[\]]{1,40}[)\]]|\S+)')
_UNDERLINES = re.compile(r"[#% ]*[-=_]{2,}(\s+[-=_]{2,})+\s*")
_SEVERAL_NUMBERS = re.compile(r"[-+.\deE]+[;,|\s][-+.\deE;,|\s]*")


class Row(NamedTuple):
    line: int
    cells: list[str]
    kinds: str  # One letter a cell, up to the last that is not blank.

    @property
    def numbers(self) -> list[str]:
        return [cell for cell, kind in zip(self.cells, self.kinds, strict=False) if kind == NUMBER]

    @property
    def starts_with_text(self) -> bool:
        return self.kinds.lstrip(BLANK)[0] == TEXT


class Sheet(NamedTuple):
    source: str
    rows: list[Row]  # Without the empty ones.
    separator: str = ""  # A workbook has none.


def decode(path: Path, data: bytes, encoding: str | None) -> str:
    """The file's text, with one kind of line end and one spelling of each accent."""
    text = None
    if encoding:
        with suppress(UnicodeError, LookupError):
            text = data.decode(encoding)
    elif found := from_bytes(
        data, cp_isolation=ENCODINGS, threshold=ANY_TEXT, preemptive_behaviour=False
    ):
        text = str(min(found, key=lambda reading: reading.encoding != "utf_8"))
    if text is None or text.count("\0", 0, FIRST_CHARACTERS) > MOST_NULS:
        raise refusal(
            f"{path} is not {encoding or 'UTF-8, UTF-16 or Windows'} text. Save it as .csv or "
            ".xlsx, or name its encoding with --encoding."
        )
    text = re.sub(r"\r\r?\n|\r", "\n", text)
    require_within(path, text.count("\n"), "lines")
    return unicodedata.normalize("NFC", text.replace("\0", "").replace("\ufeff", ""))


def text_sheet(path: Path, text: str, separator: str | None) -> Sheet:
    lines = text.split("\n")
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and len(separator) != 1:
        raise refusal("Give --separator one character, 'tab' or 'space'.")
    separator = separator or _find_separator(lines)
    if separator == " ":
        return Sheet(str(path), _rows(path, enumerate(_split_at_spaces(lines), 1)), separator)
    require_within(path, text.count(separator), "cells")
    return Sheet(str(path), _rows(path, _split_at(path, lines, separator)), separator)


def _find_separator(lines: list[str]) -> str:
    """The most trusted separator that cuts the lines into numbers half as well as the best."""
    step = (1 + len(lines) // SAMPLED_LINES) | 1  # Odd, since every other line may be empty.
    sample = [line[:SAMPLED_CHARACTERS] for line in lines[::step] + lines[1:3] if line.strip()]
    scores = {s: sum(_share_of_numbers(line, s) ** 2 for line in sample) for s in SEPARATORS}
    if not any(scores.values()):
        scores = {s: sum(s in line for line in sample) for s in SEPARATORS.strip(" ")}
    return next(s for s, score in scores.items() if score >= max(scores.values()) / 2)


def _share_of_numbers(line: str, separator: str) -> float:
    """Among the cells that the separator makes of the line; 0 if it leaves numbers uncut."""
    if separator == " ":
        cells, fewest = line.split(), 2  # Any sentence may hold one number.
    elif separator not in line:
        return 0
    else:
        cells, fewest = next(csv.reader([line], delimiter=separator, skipinitialspace=True)), 1
    cells = [cell.strip() for cell in cells if cell.strip()]
    found = kinds(cells)
    texts = [cell for cell, kind in zip(cells, found, strict=True) if kind == TEXT]
    is_cut = len(cells) > 1 and not any(map(_SEVERAL_NUMBERS.fullmatch, texts[:2]))
    return found.count(NUMBER) / len(cells) if is_cut and found.count(NUMBER) >= fewest else 0


def _split_at(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's first line and its cells. A cell in quotes may take several lines."""
    row_of_numbers = re.compile(rf"\n[^\n]*?\d{re.escape(separator)} ?[-+.\d]")
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    first = 1
    for cells in reader:
        if reader.line_num > first and any(map(row_of_numbers.search, cells)):
            raise refusal(f"{path}, line {first}: a quotation mark is not closed on its row.")
        yield first, cells
        first = reader.line_num + 1


def _split_at_spaces(lines: list[str]) -> Iterator[list[str]]:
    """Each line's cells. Dashes below, wider gaps or quotes let a name hold single spaces."""
    width = mode([len(line.split()) for line in lines if line.strip()] or [0])
    for line, below in pairwise([*lines, ""]):
        cells = line.split()
        is_comment = line.lstrip().startswith(("#", "%")) and not all(map(is_unit, cells))
        if len(cells) != width or '"' in line or is_comment:
            at_wide_gaps = re.split(r"\s{2,}|\t", re.sub(r"^([#%]+)\s+", r"\1 ", line.strip()))
            words = at_wide_gaps if len(at_wide_gaps) == width else _WORD.findall(line.strip())
            cells = [word.strip('"') for word in words]
        if len(cells) > width and _UNDERLINES.fullmatch(below):
            cells = _underlined_names(line, below)
        yield cells


def _underlined_names(line: str, underlines: str) -> list[str]:
    """The names in a header, each made of the words whose middles stand above one underline."""
    starts = [underline.start() for underline in re.finditer("[-=_]+", underlines)]
    names: list[list[str]] = [[] for _ in starts]
    for word in re.finditer(r"\S+", line):
        names[bisect(starts[1:], sum(word.span()) / 2)].append(word[0])
    return list(map(" ".join, names))


def workbook_sheets(path: Path, data: bytes, choice: str | int | None) -> Iterator[Sheet]:
    """The sheet of this name or index, or else every visible one."""
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    visible = calamine.SheetVisibleEnum.Visible
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    if choice is not None:
        by_choice = {str(index): title for index, title in enumerate(book.sheet_names)}
        by_choice |= {title.casefold(): title for title in book.sheet_names}
        if str(choice).casefold() not in by_choice:
            raise refusal(f"{path} has no sheet {choice!r}, only {listed(book.sheet_names)}.")
        titles = [by_choice[str(choice).casefold()]]
    for title in titles:
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        require_within(path, (sheet.total_height + 1) * (sheet.total_width + 1), "cells")
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        records = enumerate((list(map(_as_text, row)) for row in values), 1)
        yield Sheet(f"{path}, sheet {title!r}", _rows(path, records))


def _as_text(value: object) -> str:
    if isinstance(value, float):
        text = str(value).removesuffix(".0")
        return text + "0" if is_ambiguous(text) else text  # Nobody takes 1.2340 for thousands.
    return unicodedata.normalize("NFC", str(getattr(value, "value", value)))  # Such as #DIV/0!


def _rows(path: Path, records: Iterable[tuple[int, list[str]]]) -> list[Row]:
    rows, total = [], 0
    for line, cells in records:
        total += len(cells) or 1
        if len(cells) > LIMITS["columns"] or total > LIMITS["cells"]:
            require_within(path, len(cells), "columns")
            require_within(path, total, "cells")
        cells = list(map(str.strip, cells))
        if found := kinds(cells).rstrip(BLANK):
            rows.append(Row(line, cells, found))
    return rows
