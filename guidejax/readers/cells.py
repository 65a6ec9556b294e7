"""What one cell holds: a number in any common spelling, a missing value, a unit, or text."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from guidejax.readers.messages import refusal

NUMBER, MISSING, BLANK, TEXT = "n", "m", "_", "t"

_SPACERS = " '’\u00a0\u202f"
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
_SYMBOL = (
    r"(?:[fpnuµμmcdhkMGT]?(?:m|s|g|N|Pa|Hz|V|A|W|J|K|eV|mol|[lL]|M|Ω|[oO]hm|rad|bar|S|F|H|T|Nm)"
    r"|%|°[CF]?|C|(?i:deg(?:rees?|c)?|min|h|hr|secs?|seconds?|in|mil|ft|lbf?|[kp]si|kgf|kip|db|rpm|ppm"
    r"|(?:nano|micro|milli|kilo|mega)?(?:met(?:er|re)|newton|pascal|volt|hertz|kelvin)s?|prozent"
    r"|a\.?u\.?|counts|percent|[mkg]pa|[kmg]?hz|kn|wt\.? ?%))(?:\^?-?\d|[²³]|⁻¹)?"
)
UNIT = rf"(?:1/)?{_SYMBOL}(?:[/*· ]{_SYMBOL}){{0,4}}"
_UNIT_CELL = re.compile(rf"{UNIT}|[(\[].*[)\]]|[-–—1]?|(?i:units?)")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}(?: ?%)?")
_COMMA_DECIMAL = re.compile(r"[^,]*,[^,.]*|[^,]*\.\d+\.[^,]*")
_PLAIN = str.maketrans("−dD", "-ee", _SPACERS + "%")
_ZEROS = str.maketrans("123456789", "0" * 9)


def kinds(cells: Sequence[str]) -> str:
    """One letter a cell. With its digits zeroed, nearly every cell has been seen before."""
    return "".join(map(_kind, "\0".join(cells).translate(_ZEROS).split("\0"))) if len(cells) else ""


@lru_cache(maxsize=4096)
def _kind(cell: str) -> str:
    if not cell:
        return BLANK
    return NUMBER if _NUMBER.fullmatch(cell) else MISSING if _MISSING.fullmatch(cell) else TEXT


def is_unit(cell: str) -> bool:
    """Whether the cell could stand in a row of units."""
    return bool(_UNIT_CELL.fullmatch(cell))


def is_ambiguous(number: str) -> bool:
    """Whether the mark could be a decimal or a thousands mark, as in 1,234."""
    return bool(_EITHER_MARK.fullmatch(number))


def decimal_marks(numbers: Iterable[str]) -> set[str]:
    """The decimal marks that these numbers prove."""
    return {_own_mark(n) for n in numbers if ("," in n or "." in n) and not is_ambiguous(n)}


def to_float(number: str, decimal: str | None, where: str = "") -> float:
    """The value of a number. `decimal` only settles a spelling that is ambiguous."""
    if not (mark := decimal if is_ambiguous(number) else _own_mark(number)):
        raise refusal(
            f"{where}: the mark in {number!r} could set off decimals or thousands. Give the "
            "decimal mark with --decimal."
        )
    return float(number.translate(_PLAIN).replace(".,"[mark == "."], "").replace(mark, "."))


def _own_mark(number: str) -> str:
    return "," if _COMMA_DECIMAL.fullmatch(number) else "."
