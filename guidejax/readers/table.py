"""A table that was found in a file: named columns, read as text or as numbers."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.readers import cells
from guidejax.readers.limits import LIMITS, require_within
from guidejax.readers.messages import listed, option
from guidejax.storage.tables import from_text

Column = str | int
Columns = Column | Iterable[Column]
Remarks = Sequence[tuple[int, str]]  # The lines that hold `name=value`, with their numbers.


class NoTableError(InputError):
    """The file holds no rows of data."""

    def __init__(self, message: str, remarks: Remarks = ()):
        super().__init__(message)
        self.remarks = remarks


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
    names: list[str]  # Blank where the file gives none.
    units: list[str]
    cells: np.ndarray  # (rows, columns): the file's strings, or floats in a computed column.
    kinds: np.ndarray  # The letter of each cell.
    lines: np.ndarray
    notes: list[str]
    decimal: str | None = None
    separator: str = ""
    remarks: Remarks = ()
    stated: Sequence[int] = ()  # Columns made from `name=value` text, which tell runs apart.
    on_request: Collection[int] = ()  # Columns that are read only when named, such as a phase.
    row_word: str = "line"

    @classmethod
    def of(cls, source: object, columns: dict[str, np.ndarray], row_word: str) -> "Table":
        """A table of values that were not read from rows of text."""
        rows = np.arange(len(next(iter(columns.values()))))
        nothing = np.empty((len(rows), 0), "S1")
        empty = cls(str(source), [], [], nothing.astype(object), nothing, rows, [], ".")
        return replace(empty.extended(columns), row_word=row_word)

    def extended(self, columns: dict[str, np.ndarray]) -> "Table":
        """The table with more columns, of floats or of strings, on its right."""
        if not columns:
            return self
        require_within(self.source, len(self) * (len(self.names) + len(columns)), "cells")
        letters = [
            np.where(np.isnan(values), cells.MISSING.encode(), cells.NUMBER.encode())
            if values.dtype == float
            else np.frombuffer(cells.kinds(values.tolist()).encode(), "S1")
            for values in columns.values()
        ]
        return replace(
            self,
            names=[*self.names, *columns],
            units=self.units + [""] * len(columns),
            cells=np.column_stack([self.cells, *(v.astype(object) for v in columns.values())]),
            kinds=np.column_stack([self.kinds, *letters]),
        )

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def columns(self) -> range:
        return range(len(self.names))

    def take(self, rows: np.ndarray, columns: list[int] | None = None) -> "Table":
        table = self
        if columns is not None:
            names, units = ([texts[c] for c in columns] for texts in (self.names, self.units))
            table = replace(
                self,
                names=names,
                units=units,
                cells=self.cells[:, columns],
                kinds=self.kinds[:, columns],
            )
        return replace(
            table, cells=table.cells[rows], kinds=table.kinds[rows], lines=self.lines[rows]
        )

    def name(self, column: int) -> str:
        return self.names[column] or f"column {column}"

    def shown(self, columns: Iterable[int]) -> str:
        return listed(repr(self.name(column)) for column in columns)

    def error(self, message: str, row: int | np.integer | None = None) -> InputError:
        line = "" if row is None else f", {self.row_word} {self.lines[row]}"
        return InputError(f"{self.source}{line}: {message}")

    def named(self, pattern: str, columns: Iterable[int] | None = None) -> list[int]:
        """The columns whose plain name matches."""
        columns = self.columns if columns is None else columns
        return [c for c in columns if is_named(self.names[c], pattern)]

    def find(self, choice: Column, keyword: str) -> int:
        """The column with this name, in any letter case, or at this 0-based index."""
        found = self.matches(choice)
        if len(found) != 1:
            raise self.error(
                f"{len(found) or 'no'} columns match {choice!r}. Give {option(keyword)} a name or "
                f"a 0-based index; the columns are {self.shown(self.columns)}."
            )
        return found[0]

    def given(self, **choices: Column | None) -> list[int]:
        """The columns of those options that were given."""
        return [self.find(choice, name) for name, choice in choices.items() if choice is not None]

    def select(self, choice: Columns, keyword: str) -> list[int]:
        """Columns from a list, or from text such as `a,b` or `first:last`."""
        if isinstance(choice, str) and not self.matches(choice):
            choice = choice.split(",")
        columns: list[int] = []
        for item in [choice] if isinstance(choice, str | int) else choice:
            if isinstance(item, str) and item.count(":") == 1 and not self.matches(item):
                first, last = sorted(self.find(end, keyword) for end in item.split(":"))
                columns += range(first, last + 1)
            else:
                columns.append(self.find(item, keyword))
        return list(dict.fromkeys(columns))

    def matches(self, choice: Column) -> list[int]:
        text = str(choice).strip()
        if not isinstance(choice, int | np.integer):
            if found := [c for c in self.columns if self.names[c] == text]:
                return found
            if found := [c for c in self.columns if self.names[c].casefold() == text.casefold()]:
                return found
        if re.fullmatch(r"-?\d{1,9}", text):
            return (
                [self.columns[int(text)]] if -len(self.names) <= int(text) < len(self.names) else []
            )
        bare = re.sub(r"\s*[(\[].*", "", text) == text and not re.search("[,:]", text)
        return [
            c
            for c in self.columns
            if plain_name(self.names[c]) == plain_name(text) and bare and text
        ]

    def holds(self, column: int, kind: str) -> Bool[np.ndarray, " n"]:
        return self.kinds[:, column] == kind.encode()

    def is_numeric(self, column: int) -> bool:
        """Whether the column is one of numbers, though some of its cells may be spoilt."""
        numbers = self.holds(column, cells.NUMBER).sum()
        return bool(numbers and 3 * numbers >= self.holds(column, cells.TEXT).sum())

    def distinct(self, columns: list[int]) -> int:
        """How many different rows these columns hold."""
        return len(set(zip(*self.cells[:, columns].T, strict=True)))

    def text(self, column: int) -> np.ndarray:
        texts = (from_text(c) if isinstance(c, str) else f"{c:.15g}" for c in self.cells[:, column])
        return np.array(list(texts), object)

    def numbers(self, column: int, advice: str = "") -> Float[np.ndarray, " n"]:
        """The column's values, with NaN for a missing one. Text is an error."""
        if (text := self.holds(column, cells.TEXT)).any():
            if self.on_request:
                advice += f" Of complex numbers, name a part: {self.shown(self.on_request)}."
            raise self.error(
                f"{self.cells[text.argmax(), column][:40]!r} in {self.shown([column])} is not a "
                f"number. Correct it, or give the table's lines with {option('lines')}.{advice}",
                text.argmax(),
            )
        values, present = np.full(len(self), np.nan), self.holds(column, cells.NUMBER)
        values[present] = self.parse(self.cells[present, column].tolist(), self.shown([column]))
        return values

    def parse(self, numbers: list[str], where: str) -> list[float]:
        """The values of numbers that were written in one style."""
        if numbers and isinstance(numbers[0], float):
            return list(map(float, numbers))
        joined = "".join(numbers)
        if 0 < joined.count("%") < len(numbers):
            raise self.error(f"only some numbers in {where} are percentages. Write them alike.")
        if self._uses_points and not re.search("[^-+.0-9eE]", joined):
            try:
                return list(map(float, numbers))
            except ValueError:  # Points between thousands.
                pass
        unclear = next(filter(cells.is_ambiguous, numbers), None)
        mark = (self.decimal or self._mark(numbers, unclear, where)) if unclear else "."
        return [cells.to_float(number, mark) for number in numbers]

    def _mark(self, numbers: list[str], unclear: str, where: str) -> str:
        marks = cells.decimal_marks(numbers) or self._marks
        if len(marks) == 1:
            return min(marks)
        if "." in unclear and self.separator != ";":
            return "."
        raise self.error(
            f"the mark in {unclear!r}, in {where}, could set off decimals or thousands. Give the "
            f"decimal mark with {option('decimal')}."
        )

    @cached_property
    def _marks(self) -> set[str]:
        rows = slice(None, None, 1 + self.cells.size // 20_000)
        numbers = self.cells[rows][self.kinds[rows] == cells.NUMBER.encode()]
        return cells.decimal_marks(number for number in numbers if isinstance(number, str))

    @cached_property
    def _uses_points(self) -> bool:
        return self.decimal == "." if self.decimal else self._marks == {"."}
