"""A table that was found in a file: named columns, read as text or as numbers."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.readers.cells import MISSING, NUMBER, TEXT, decimal_marks, kinds, to_float
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.messages import listed, refusal
from guidejax.storage.tables import from_text

Column = str | int
Columns = Column | Iterable[Column]
Remarks = Sequence[tuple[int, str]]  # The lines that state `name=value`, with their numbers.


def is_named(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, plain_name(name)))


@lru_cache(maxsize=LIMITS["columns"])
def plain_name(name: str) -> str:
    """A name's words in lower case, without its unit: `Sample_ID (-)` gives `sample id`."""
    name = re.sub(r"[(\[（][^()\[\]]*[)\]）]", " ", name).strip() or name
    return " ".join(re.findall(r"[^\W_]+|±", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


@dataclass(frozen=True)
class Table:
    source: str
    lines: np.ndarray  # Where each row stands in the source.
    names: list[str] = field(default_factory=list)  # Blank where the file gives none.
    cells: list[np.ndarray] = field(default_factory=list)  # For each column, strings or floats.
    units: dict[int, str] = field(default_factory=dict)  # From a row of units.
    notes: list[str] = field(default_factory=list)
    decimal: str | None = "."  # None if the file does not show its decimal mark.
    remarks: Remarks = ()
    stated: Sequence[int] = ()  # Columns made from `name=value` text, which tell runs apart.
    on_request: Collection[int] = ()  # Columns that are read only when named, such as a phase.
    row_word: str = "line"
    _kinds: dict[int, np.ndarray] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> range:
        return range(len(self.names))

    def extended(self, columns: dict[str, np.ndarray]) -> "Table":
        """The table with more columns on its right."""
        require_within(self.source, len(self) * (len(self.names) + len(columns)), "cells")
        return replace(self, names=[*self.names, *columns], cells=[*self.cells, *columns.values()])

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, cells=[cells[rows] for cells in self.cells], lines=self.lines[rows])

    def name(self, column: int) -> str:
        return self.names[column] or f"column {column}"

    def label(self, column: int, name: str | None = None) -> str:
        """The column's name, or this one, with the column's unit."""
        unit = self.units.get(column, "").strip("()[]-")
        return f"{self.names[column] if name is None else name} ({unit})".removesuffix(" ()")

    def shown(self, columns: Iterable[int]) -> str:
        return listed(repr(self.name(column)) for column in columns)

    def error(self, message: str, row: int | np.integer | None = None) -> InputError:
        line = "" if row is None else f", {self.row_word} {self.lines[row]}"
        return refusal(f"{self.source}{line}: {message}")

    def is_named(self, column: int, pattern: str) -> bool:
        return is_named(self.names[column], pattern)

    def named(self, pattern: str, among: Iterable[int] | None = None) -> list[int]:
        """The columns whose plain name matches."""
        return [c for c in (self.columns if among is None else among) if self.is_named(c, pattern)]

    def matches(self, choice: object) -> list[int]:
        """The columns with this name, in any letter case or without its unit, or at this index."""
        text = str(choice).strip()
        for spelling in (str, str.casefold) if isinstance(choice, str) else ():
            if found := [c for c in self.columns if spelling(self.names[c]) == spelling(text)]:
                return found
        if re.fullmatch(r"-?\d{1,9}", text):
            return [c for c in self.columns if int(text) in (c, c - len(self.names))]
        return self.named(re.escape(plain_name(text))) if re.fullmatch(r"[^,:(\[]+", text) else []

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
        if (cells := self.cells[column]).dtype == float:
            return np.where(np.isnan(cells), MISSING, NUMBER) == kind
        if column not in self._kinds:
            self._kinds[column] = np.frombuffer(kinds(cells.tolist()).encode(), "S1")
        return self._kinds[column] == kind.encode()

    def is_numeric(self, column: int) -> bool:
        """Whether the column is one of numbers, though some of its cells may be spoilt."""
        numbers = self.holds(column, NUMBER).sum()
        return bool(numbers and 3 * numbers >= self.holds(column, TEXT).sum())

    def distinct(self, columns: list[int]) -> int:
        """How many different rows these columns hold."""
        return len(set(zip(*(self.cells[column] for column in columns), strict=True)))

    def text(self, column: int) -> np.ndarray:
        texts = [from_text(c) if isinstance(c, str) else f"{c:.15g}" for c in self.cells[column]]
        return np.array(texts, object)

    def numbers(
        self, column: int, advice: str = "", skip: Bool[np.ndarray, " n"] | bool = False
    ) -> Float[np.ndarray, " n"]:
        """The column's values, with NaN for a missing one. Text is an error, but in `skip`."""
        if (cells := self.cells[column]).dtype == float:
            return cells.copy()
        if (text := self.holds(column, TEXT) & np.logical_not(skip)).any():
            if self.on_request:
                advice += f" Of complex numbers, name a part: {self.shown(self.on_request)}."
            raise self.error(
                f"{cells[text.argmax()][:40]!r} in {self.shown([column])} is not a number. "
                f"Correct it, or give the table's lines with --lines.{advice}",
                text.argmax(),
            )
        values, present = np.full(len(self), np.nan), self.holds(column, NUMBER)
        values[present] = self.parse(cells[present].tolist(), self.shown([column]))
        return values

    def parse(self, numbers: list[str], where: str) -> list[float]:
        """The values of numbers that were written in one style."""
        if self.decimal == ".":
            with suppress(ValueError):  # Most files spell their numbers as Python does.
                return list(map(float, numbers))
        if 0 < "".join(numbers).count("%") < len(numbers):
            raise self.error(f"only some numbers in {where} are percentages. Write them alike.")
        marks = decimal_marks(distinct := dict.fromkeys(numbers))
        mark = marks.pop() if len(marks) == 1 else self.decimal
        values = {n: to_float(n, mark, f"{self.source}, {where}") for n in distinct}
        return [values[number] for number in numbers]
