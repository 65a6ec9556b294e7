"""What one cell holds: a number in any common spelling, a missing value, a unit, or text."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from guidejax.readers.messages import refusal

NUMBER, MISSING, BLANK, TEXT = "n", "m", "_", "t"  # The kinds of cell, one letter each.

_SPACERS = " '’\u00a0\u202f"  # These set off thousands, as in 1 000 and 1'000.
_DIGITS = (
    r"(?:\d+[.,]\d+|\d+\.?|[.,]\d+|\d{1,3}(?:,\d{3})+(?:\.\d*)?|\d{1,3}(?:\.\d{3})+(?:,\d*)?"
    rf"|\d{{1,3}}(?:[{_SPACERS}]\d{{3}})+(?:[.,]\d+)?)"
)
_NUMBER = re.compile(
    rf"[-+−]?{_DIGITS}(?:[eE][-+−]?\d+|[dD][-+]\d+)?(?: ?%)?|[-+−]?(?i:inf(inity)?)"
)
_MISSING = re.compile(
    r"-?nan(\(ind\))?|n\.?/?a\.?|<na>|null|none|missing|fail(ed)?|error|[-–—?*.]{1,3}|\*+"
    r"|#(n/a|nv|[\w/]+[!?])",
    re.IGNORECASE,
)
_SIMPLE_UNIT = (
    r"(?:[fpnuµμmcdhkMGT]?(?:m|s|g|N|Pa|Hz|V|A|W|J|K|eV|mol|[lL]|M|Ω|[oO]hm|rad|bar|S|F|H|T|Nm)"
    r"|%|°[CF]?|C|(?i:deg(?:rees?|c)?|min|h|hr|secs?|seconds?|in|mil|ft|lbf?|[kp]si|kgf|kip|db|rpm|ppm"
    r"|(?:nano|micro|milli|kilo|mega)?(?:met(?:er|re)|newton|pascal|volt|hertz|kelvin)s?|prozent"
    r"|a\.?u\.?|counts|percent|[mkg]pa|[kmg]?hz|kn|wt\.? ?%))(?:\^?-?\d|[²³]|⁻¹)?"
)
UNIT = rf"(?:1/)?{_SIMPLE_UNIT}(?:[/*· ]{_SIMPLE_UNIT}){{0,4}}"  # Such as kN, 1/s or N/mm².
_UNIT_CELL = re.compile(rf"{UNIT}|[(\[].*[)\]]|[-–—1]?|(?i:units?)")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}(?: ?%)?")
_DECIMAL_COMMA = re.compile(r"[^,]*,[^,.]*|[^,]*\.\d+\.[^,]*")  # As in 12,5 and 1.234.567.
_AS_IN_PYTHON = str.maketrans("−dD", "-ee", _SPACERS + "%")
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)


def kinds(cells: Sequence[str]) -> str:
    """The kind of each cell. With its digits zeroed, nearly every cell is found in the cache."""
    zeroed = "\0".join(cells).translate(_DIGITS_TO_ZERO).split("\0") if len(cells) else []
    return "".join(map(_kind, zeroed))


@lru_cache(maxsize=4096)
def _kind(cell: str) -> str:
    if not cell:
        return BLANK
    if _NUMBER.fullmatch(cell):
        return NUMBER
    return MISSING if _MISSING.fullmatch(cell) else TEXT


def is_unit(cell: str) -> bool:
    """Whether the cell could stand in a row of units."""
    return bool(_UNIT_CELL.fullmatch(cell))


def is_ambiguous(number: str) -> bool:
    """Whether the mark could be a decimal or a thousands mark, as in 1,234."""
    return bool(_EITHER_MARK.fullmatch(number))


def decimal_marks(numbers: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers prove."""
    return {_decimal_mark(n) for n in numbers if ("," in n or "." in n) and not is_ambiguous(n)}


def to_float(number: str, decimal: str | None, where: str = "") -> float:
    """The value of a number. `decimal` only settles a spelling that is ambiguous."""
    mark = decimal if is_ambiguous(number) else _decimal_mark(number)
    if not mark:
        raise refusal(
            f"{where}: the mark in {number!r} could set off decimals or thousands. Give the "
            "decimal mark with --decimal."
        )
    thousands = "," if mark == "." else "."
    return float(number.translate(_AS_IN_PYTHON).replace(thousands, "").replace(mark, "."))


def _decimal_mark(number: str) -> str:
    return "," if _DECIMAL_COMMA.fullmatch(number) else "."
