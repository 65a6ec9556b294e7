"""Numbers that carry a unit or an SI prefix, such as `1.5mm` and `4.7K`."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, TEXT, UNIT, is_unit, kinds
from guidejax.readers.messages import listed, option
from guidejax.readers.table import Table

POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "": 0}
POWERS |= {"k": 3, "K": 3, "M": 6, "Meg": 6, "meg": 6, "MEG": 6, "G": 9, "T": 12}

_DIGITS = r"([-+−]?[\d.,]+(?:[eE][-+]?\d+)?)"
_STATED = re.compile(rf"{_DIGITS} ?({UNIT}|[^\W\d]*)")
_TYPED = re.compile(rf"{_DIGITS}(?: |(?=\D\D|°))({UNIT})")  # In a cell, 316L is a label.
_SPICE_STEP = re.compile(r"step information|\.step|\.param", re.IGNORECASE)


def quantities(
    table: Table, texts: Sequence[str], name: str, notes: list[str]
) -> Float[np.ndarray, " n"] | None:
    """The values that a file states for a name, in their commonest unit. Labels give None."""
    if not (split := _split(_STATED, texts)):
        return None
    values, units = np.array(table.parse(split[0], repr(name))), split[1]
    uses = Counter(unit for unit, value in zip(units, values, strict=True) if unit or value)
    usual = max(uses, key=uses.__getitem__, default="")
    # K and m alone are kelvins and metres, except in a circuit's steps.
    is_circuit = any(_SPICE_STEP.search(text) for _, text in table.remarks)
    if uses.keys() <= POWERS.keys() and (is_circuit or len(uses) > 1 or not is_unit(usual)):
        powers = POWERS
    elif not (powers := _powers_from(usual, {*uses})):
        raise table.error(
            f"{name!r} mixes {listed(map(repr, uses))}. Use one unit, or read them as labels with "
            f"{option('categorical')}."
        )
    elif usual:
        notes.append(f"{name!r} is in {usual}.")
    scaled = values * 10.0 ** np.array([powers.get(unit, 0) for unit in units])
    return np.array([float(f"{value:.15g}") for value in scaled])  # 4.7K is exactly 4700.


def _powers_from(usual: str, units: set[str]) -> dict[str, int]:
    """The power of ten that turns each unit into the usual one, if only prefixes differ."""
    for own, power in POWERS.items():
        base = usual.removeprefix(own)
        powers = {prefix + base: other - power for prefix, other in POWERS.items()}
        if usual.startswith(own) and base.isalpha() and units <= powers.keys():
            return powers
    return {usual: 0} if units <= {usual} else {}


def to_one_unit(table: Table, column: int) -> None:
    """Turn a stated column's quantities into plain numbers, in place."""
    rows = table.holds(column, TEXT) | table.holds(column, NUMBER)
    values = quantities(table, table.text(column)[rows].tolist(), table.name(column), table.notes)
    if values is not None:
        table.cells[rows, column], table.kinds[rows, column] = values, NUMBER


def column_values(table: Table, column: int) -> Float[np.ndarray, " n"] | None:
    """The values of a column that holds nothing but numbers, with or without one unit."""
    is_text, is_number = table.holds(column, TEXT), table.holds(column, NUMBER)
    if not is_text.any():
        return table.numbers(column) if is_number.any() else None
    if is_number.any() or not (split := _split(_TYPED, table.cells[is_text, column].tolist())):
        return None
    if len(units := sorted({*split[1]})) > 1:
        raise table.error(f"{table.shown([column])} mixes {listed(units)}. Use one unit.")
    values = np.full(len(table), np.nan)
    values[is_text] = table.parse(split[0], table.shown([column]))
    return values


def _split(pattern: re.Pattern[str], texts: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """The numbers and their units, if every text has that form."""
    parts = [part for text in texts if (part := pattern.fullmatch(text))]
    numbers, units = [part[1] for part in parts], [part[2] for part in parts]
    return (numbers, units) if kinds(numbers) == NUMBER * len(texts) else None
