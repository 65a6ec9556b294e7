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
from typing import Any, NamedTuple

import python_calamine as calamine
from charset_normalizer import from_bytes

from guidejax.readers import formats
from guidejax.readers.cells import BLANK, NUMBER, TEXT, is_ambiguous, is_unit, kinds
from guidejax.readers.limits import reading, require_within
from guidejax.readers.messages import listed, refusal
from guidejax.readers.table import Table

SEPARATORS = "\t;|, "  # In the order in which they are trusted.
ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
SAMPLED_LINES = 60
WORKBOOK_SIGNATURES = (b"PK\3\4", b"\xd0\xcf\x11\xe0")  # Of .xlsx and .ods, and of .xls.

_WORD = re.compile(r'"[^"]*"|(?:^[#%]+ +)?(?:[^\s(\[]\S* [(\[][^()\[\]]{1,40}[)\]]|\S+)')
_RULED = re.compile(r"[#% ]*[-=_]{2,}(\s+[-=_]{2,})+\s*")
_SPLIT_NUMBERS = re.compile(r"[-+.\deE]+[;,|\s][-+.\deE;,|\s]*")


class Row(NamedTuple):
    line: int
    cells: list[str]
    kinds: str  # One letter a cell, up to the last that is not blank.

    @property
    def numbers(self) -> list[str]:
        return [cell for cell, kind in zip(self.cells, self.kinds, strict=False) if kind == NUMBER]

    @property
    def is_labelled(self) -> bool:
        return self.kinds.lstrip(BLANK)[0] == TEXT


class Sheet(NamedTuple):
    source: str
    rows: list[Row]
    separator: str = ""


def read_file(
    path: Path, sheet: str | int | None, separator: str | None, encoding: str | None
) -> list[Sheet] | Table:
    """A text file's one sheet or a workbook's visible ones; of a standard format, its table."""
    with reading(path, "text or a workbook", csv.Error, calamine.CalamineError):
        data = path.read_bytes()
        if data.startswith(WORKBOOK_SIGNATURES):
            return list(_workbook_sheets(path, data, sheet)) or [Sheet(str(path), [])]
        text = re.sub(r"\r\r?\n|\r", "\n", _decode(path, data, encoding))
        require_within(path, text.count("\n"), "lines")
        if formats.TOUCHSTONE_SUFFIX.fullmatch(path.suffix):
            return formats.read_touchstone(path, text)
        if "##" in text and formats.JCAMP_LABEL.search(text):
            return formats.read_jcamp(path, text)
        return [_text_sheet(path, text, separator)]


def _decode(path: Path, data: bytes, encoding: str | None) -> str:
    text = None
    if encoding:
        with suppress(UnicodeError, LookupError):
            text = data.decode(encoding)
    elif found := from_bytes(
        data, cp_isolation=ENCODINGS, threshold=10, preemptive_behaviour=False
    ):
        text = str(min(found, key=lambda reading: reading.encoding != "utf_8"))
    if text is None or text.count("\0", 0, 4096) > 64:
        raise refusal(
            f"{path} is not {encoding or 'UTF-8, UTF-16 or Windows'} text. Save it as .csv or "
            ".xlsx, or name its encoding with --encoding."
        )
    return unicodedata.normalize("NFC", text.replace("\0", "").replace("\ufeff", ""))


def _text_sheet(path: Path, text: str, separator: str | None) -> Sheet:
    lines = text.split("\n")
    sample = lines[:: 1 + len(lines) // SAMPLED_LINES | 1] + lines[1:3]
    sample = [line[:500] for line in sample if line.strip()]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
    if separator is not None and len(separator) != 1:
        raise refusal("Give --separator one character, 'tab' or 'space'.")
    separator = separator or _find_separator(sample)
    if separator == " ":
        return Sheet(str(path), _rows(path, enumerate(_split_at_spaces(lines), 1)), separator)
    require_within(path, text.count(separator), "cells")
    return Sheet(str(path), _rows(path, _split_at(path, lines, separator)), separator)


def _find_separator(sample: list[str]) -> str:
    """The separator that best cuts the lines into numbers."""

    def score(line: str, separator: str) -> float:
        spaced = separator == " "
        cells = line.split() if spaced else [c.strip() for c in next(_csv([line], separator))]
        found = kinds(cells)
        texts = [cell for cell, kind in zip(cells, found, strict=True) if kind == TEXT]
        numbers, filled = found.count(NUMBER), len(found) - found.count(BLANK)
        if filled < 2 or numbers <= spaced or any(map(_SPLIT_NUMBERS.fullmatch, texts[:2])):
            return 0
        return (numbers / filled) ** 2

    scores = {s: sum(score(line, s) for line in sample) for s in SEPARATORS}
    if not any(scores.values()):
        scores = {s: sum(s in line for line in sample) for s in SEPARATORS.strip(" ")}
    return next(s for s, value in scores.items() if value >= max(scores.values()) / 2)


def _csv(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _split_at(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    swallowed_row = re.compile(rf"\n[^\n]*?\d{re.escape(separator)} ?[-+.\d]")
    reader, line = _csv((line + "\n" for line in lines), separator), 1
    for cells in reader:
        if reader.line_num > line and any(map(swallowed_row.search, cells)):
            raise refusal(f"{path}, line {line}: a quotation mark is not closed on its row.")
        yield line, cells
        line = reader.line_num + 1


def _split_at_spaces(lines: list[str]) -> Iterator[list[str]]:
    """Names may hold single spaces, where dashes below, wider gaps or quotes set them apart."""
    width = mode([len(line.split()) for line in lines if line.strip()] or [0])
    for line, below in pairwise([*lines, ""]):
        cells = line.split()
        is_comment = line.lstrip().startswith(("#", "%")) and not all(map(is_unit, cells))
        if len(cells) != width or '"' in line or is_comment:
            spaced = re.split(r"\s{2,}|\t", re.sub(r"^([#%]+)\s+", r"\1 ", line.strip()))
            words = spaced if len(spaced) == width else _WORD.findall(line.strip())
            cells = [word.strip('"') for word in words]
        if len(cells) > width and _RULED.fullmatch(below):
            cells = _above_rules(line, [rule.start() for rule in re.finditer("[-=_]+", below)])
        yield cells


def _above_rules(line: str, starts: list[int]) -> list[str]:
    """The names in a header, each made of the words that stand above one run of dashes."""
    names: list[list[str]] = [[] for _ in starts]
    for word in re.finditer(r"\S+", line):
        names[bisect(starts[1:], sum(word.span()) / 2)].append(word[0])
    return list(map(" ".join, names))


def _workbook_sheets(path: Path, data: bytes, choice: str | int | None) -> Iterator[Sheet]:
    book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(data))
    visible = calamine.SheetVisibleEnum.Visible
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    if choice is not None:
        named = {str(index): title for index, title in enumerate(book.sheet_names)}
        named |= {title.casefold(): title for title in book.sheet_names}
        if str(choice).casefold() not in named:
            raise refusal(f"{path} has no sheet {choice!r}, only {listed(book.sheet_names)}.")
        titles = [named[str(choice).casefold()]]
    for title in titles:
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        require_within(path, (sheet.total_height + 1) * (sheet.total_width + 1), "cells")
        values = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        records = enumerate((list(map(_as_text, row)) for row in values), 1)
        yield Sheet(f"{path}, sheet {title!r}", _rows(path, records))


def _as_text(value: object) -> str:
    if isinstance(value, float):
        text = str(value).removesuffix(".0")
        return text + "0" if is_ambiguous(text) else text
    return unicodedata.normalize("NFC", str(getattr(value, "value", value)))  # Such as #DIV/0!


def _rows(path: Path, records: Iterator[tuple[int, list[str]]]) -> list[Row]:
    rows, total = [], 0
    for line, cells in records:
        total += len(cells) or 1
        require_within(path, len(cells), "columns")
        require_within(path, total, "cells")
        cells = list(map(str.strip, cells))
        if found := kinds(cells).rstrip(BLANK):
            rows.append(Row(line, cells, found))
    return rows
