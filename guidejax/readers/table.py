"""A table that was found in a file: named columns, read as text or as numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.readers.cells import MISSING, NUMBER, TEXT, decimal_marks, kinds, to_float
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.messages import LONGEST_ITEM, listed, refusal
from guidejax.storage.tables import unescaped

Column = str | int  # As a user gives it: a name or an index. Elsewhere a column is its index.
Columns = Column | Iterable[Column]
MOST_TEXTS_A_NUMBER = 3  # With more, a column is one of labels, some of which look like numbers.


@lru_cache(maxsize=LIMITS["columns"])
def plain_name(name: str) -> str:
    """A name's words in lower case, without its unit: `Sample_ID (-)` gives `sample id`."""
    name = re.sub(r"[(\[（][^()\[\]]*[)\]）]", " ", name).strip() or name
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return " ".join(re.findall(r"[^\W_]+|±", name)).casefold()


def is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, plain_name(name)))


class Series(NamedTuple):
    """What one column holds."""

    name: str  # Blank where the file gives none.
    cells: np.ndarray  # Text, or floats where a library has read them.
    kinds: np.ndarray  # Of each cell.
    unit: str = ""  # From a row of units.
    is_stated: bool = False  # Whether it tells a sweep's runs apart, as `name=value` text does.
    on_request: bool = False  # Whether it is read only when the user names it, as a phase is.

    def take(self, rows: np.ndarray) -> Series:
        return self._replace(cells=self.cells[rows], kinds=self.kinds[rows])


def as_series(name: str, cells: Sequence[str] | np.ndarray) -> Series:
    """A column from text, or from an array of numbers."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "iuf":
        return Series(name, cells.astype(float), np.where(np.isnan(cells), MISSING, NUMBER))
    return Series(name, np.array(cells, object), np.array([*kinds([*cells])], str))


def end_to_end(heading: Series, pieces: Sequence[Series]) -> Series:
    """The pieces' cells, one piece below another, under the name and unit of `heading`."""
    cells = np.concatenate([piece.cells for piece in pieces])
    return heading._replace(cells=cells, kinds=np.concatenate([piece.kinds for piece in pieces]))


@dataclass(frozen=True)
class Table:
    source: str  # How a message names it.
    lines: np.ndarray  # Where each row stands in the source.
    series: Sequence[Series] = ()  # One for each column.
    notes: list[str] = field(default_factory=list)  # Shared with the tables made from this one.
    decimal: str | None = "."  # None if the file does not show its decimal mark.
    remarks: Sequence[tuple[int, str]] = ()  # The lines that state `name=value`, by number.
    row_word: str = "line"  # What a message calls a row.

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> range:
        return range(len(self.series))

    @cached_property
    def names(self) -> list[str]:
        return [series.name for series in self.series]

    @cached_property
    def stated(self) -> list[int]:
        return [column for column in self.columns if self.series[column].is_stated]

    @cached_property
    def on_request(self) -> set[int]:
        return {column for column in self.columns if self.series[column].on_request}

    @cached_property
    def _columns_by_name(self) -> dict[str, list[int]]:
        columns = defaultdict(list)
        for column, name in enumerate(self.names):
            columns[name].append(column)
        return columns

    def extended(self, series: Sequence[Series]) -> Table:
        """The table with more columns on its right."""
        require_within(self.source, len(self) * (len(self.series) + len(series)), "cells")
        return replace(self, series=[*self.series, *series])

    def take(self, rows: np.ndarray) -> Table:
        return replace(self, series=[s.take(rows) for s in self.series], lines=self.lines[rows])

    def name(self, column: int) -> str:
        return self.names[column] or f"column {column}"

    def title(self, column: int, name: str | None = None) -> str:
        """The column's name, or this one, with the column's unit."""
        name = self.names[column] if name is None else name
        unit = self.series[column].unit.strip("()[]-")
        return f"{name} ({unit})" if unit else name

    def shown(self, columns: Iterable[int]) -> str:
        """The columns' names, for a message."""
        return listed(repr(self.name(column)) for column in columns)

    def error(self, message: str, row: int | np.integer | None = None) -> InputError:
        line = "" if row is None else f", {self.row_word} {self.lines[row]}"
        return refusal(f"{self.source}{line}: {message}")

    def is_named(self, column: int, pattern: str) -> bool:
        return is_named(self.names[column], pattern)

    def named(self, pattern: str, among: Iterable[int] | None = None) -> list[int]:
        """The columns whose plain name matches the pattern."""
        return [c for c in (self.columns if among is None else among) if self.is_named(c, pattern)]

    def matches(self, choice: object) -> list[int]:
        """The columns with this name, in any letter case or without its unit, or at this index."""
        text = str(choice).strip()
        if isinstance(choice, str) and (
            found := self._columns_by_name.get(text)
            or [c for c in self.columns if self.names[c].casefold() == text.casefold()]
        ):
            return found
        if re.fullmatch(r"-?\d{1,9}", text):
            index, width = int(text), len(self.columns)
            return [index % width] if -width <= index < width else []
        is_bare_name = re.fullmatch(r"[^,:(\[]+", text)  # It is no list or range, and has no unit.
        return self.named(re.escape(plain_name(text))) if is_bare_name else []

    def find(self, choice: object, keyword: str) -> int:
        """The one column that the option `keyword` names."""
        if len(found := self.matches(choice)) != 1:
            raise self.error(
                f"{len(found) or 'no'} columns match {choice!r}. Give --{keyword} a name or a "
                f"0-based index; the columns are {self.shown(self.columns)}."
            )
        return found[0]

    def given(self, **choices: Column | None) -> list[int]:
        """The columns of those options that were given."""
        return [self.find(choice, name) for name, choice in choices.items() if choice is not None]

    def select(self, choice: Columns | None, keyword: str) -> list[int]:
        """Columns from a list, or from text such as `a,b` or `first:last`."""
        if isinstance(choice, Column):
            choice = [choice] if self.matches(choice) else str(choice).split(",")
        columns: list[int] = []
        for item in [] if choice is None else choice:
            ends = [item] if self.matches(item) else str(item).split(":", 1)
            found = [self.find(end, keyword) for end in ends]
            columns += range(min(found), max(found) + 1)
        return list(dict.fromkeys(columns))

    def holds(self, column: int, kind: str) -> Bool[np.ndarray, " n"]:
        """Which of the column's cells are of this kind."""
        return self.series[column].kinds == kind

    def is_numeric(self, column: int) -> bool:
        """Whether the column is one of numbers, though some of its cells may be mistyped."""
        numbers = self.holds(column, NUMBER).sum()
        return bool(numbers and self.holds(column, TEXT).sum() <= MOST_TEXTS_A_NUMBER * numbers)

    def numeric(self, among: Iterable[int]) -> list[int]:
        return list(filter(self.is_numeric, among))

    def count_distinct(self, columns: list[int]) -> int:
        """How many different rows these columns hold."""
        return len(set(zip(*(self.series[column].cells for column in columns), strict=True)))

    def text(self, column: int) -> np.ndarray:
        cells = self.series[column].cells
        return np.array(
            [unescaped(c) if isinstance(c, str) else f"{c:.15g}" for c in cells], object
        )

    def numbers(
        self, column: int, advice: str = "", skip: Bool[np.ndarray, " n"] | bool = False
    ) -> Float[np.ndarray, " n"]:
        """The column's values, with NaN for a missing one. Text is an error, but in `skip` rows."""
        cells = self.series[column].cells
        if cells.dtype == float:
            return cells.copy()
        if len(texts := np.flatnonzero(self.holds(column, TEXT) & np.logical_not(skip))):
            if self.on_request:
                advice += (
                    f" Of complex numbers, name a part: {self.shown(sorted(self.on_request))}."
                )
            raise self.error(
                f"{cells[texts[0]][:LONGEST_ITEM]!r} in {self.shown([column])} is not a number. "
                f"Correct it, or give the table's lines with --lines.{advice}",
                texts[0],
            )
        values, is_number = np.full(len(self), np.nan), self.holds(column, NUMBER)
        values[is_number] = self.parse(cells[is_number].tolist(), self.shown([column]))
        return values

    def parse(self, numbers: list[str], where: str) -> list[float]:
        """The values of numbers that were written in one style, as those of one column are."""
        if self.decimal == ".":
            with suppress(ValueError):  # Most files spell their numbers as Python does.
                return list(map(float, numbers))
        if 0 < "".join(numbers).count("%") < len(numbers):
            raise self.error(f"only some numbers in {where} are percentages. Write them alike.")
        distinct = dict.fromkeys(numbers)
        marks = decimal_marks(distinct)
        mark = marks.pop() if len(marks) == 1 else self.decimal
        values = {n: to_float(n, mark, f"{self.source}, {where}") for n in distinct}
        return [values[number] for number in numbers]

    def mistyped_numbers(self) -> str:
        """For a message, a sentence on a column of text such as `(3.0)` or `5 Hz`, if any."""
        for column in [] if self.on_request else self.columns:  # Complex cells are no mistake.
            texts = self.series[column].cells[self.holds(column, TEXT)]
            if len(texts) and re.match(r"\W?\d", texts[0]) and not self.is_numeric(column):
                return f" {listed([repr(texts[0])])} in {self.shown([column])} is not a number."
        return ""
