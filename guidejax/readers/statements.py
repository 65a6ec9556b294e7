"""Statements: the `name=value` text with which simulators label a block, a column or a file."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, UNIT, is_unit, kinds
from guidejax.readers.messages import listed
from guidejax.readers.table import Table

# The power of ten of each SI prefix, and of SPICE's K and Meg.
PREFIXES = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "": 0}
PREFIXES |= {"k": 3, "K": 3, "M": 6, "Meg": 6, "meg": 6, "MEG": 6, "G": 9, "T": 12}

# The lengths are bounded, so that the time stays in proportion to a line's length.
_WORD = r"[^\W\d][\w.]{0,80}"
_NAME = rf"{_WORD}(?: ?[(\[][^()\[\]=]{{1,20}}[)\]])?"  # With any unit in brackets.
# XFOIL writes `1.000 e 6`. A word that has its own `=` is the next name, and no unit.
_QUANTITY = rf"[-+]?[\d.]+(?:,\d+)?(?: ?[eE] ?[-+]?\d+)?(?: {UNIT}|[^\W\d]*)(?![^\s,;)\]}}\"]| *=)"
# A label ends at a separator, a bracket, a wide gap or the next name.
_LABEL = rf"[^\s,;=(){{}}][^\t,;=(){{}}]{{0,80}}?(?=[\t,;(){{}}]|$|  | {_NAME} *=)"
# A name may have several words only if its `=` is spaced, as in `slot width = 2`.
_STATEMENT = re.compile(
    rf"(?<![\w.])({_NAME}(?==)|(?:{_WORD} ){{0,3}}{_NAME}(?= +=)) *= *"
    rf"('[^']*'|\"[^\"]*\"|{_QUANTITY}|{_LABEL})"
)
_NUMBER_AND_UNIT = re.compile(rf"([-+−]?[\d.,]+(?:[eE][-+]?\d+)?) ?({UNIT}|[^\W\d]*)")
_SPICE_STEP = re.compile(r"step information|\.step|\.param", re.IGNORECASE)


class Quantities(NamedTuple):
    numbers: list[str]
    units: list[str]  # Or prefixes, or nothing.


def statements(text: str) -> dict[str, str]:
    """The values by name: `{slot='1mm'; arm=4}` gives `1mm` and `4`."""
    found: dict[str, str] = {}
    for name, value in _STATEMENT.findall(text) if "=" in text else ():
        key = f"{name} {len(found) + 1}" if name in found else name
        found[key] = re.sub(r"(?<=\d) ?e (?=[-+\d])", "e", value.strip("'\" "))
    return found


def subject(text: str) -> str:
    """What is left without the statements: `loss [] - slot='1mm'` gives `loss []`."""
    return " ".join(re.sub(r"\([ ,;]*\)", "", _STATEMENT.sub("", text)).split()).strip(" ,;:@-")


def varying_names(stated: Iterable[dict[str, str]]) -> list[str]:
    """The names that are given more than one value, in the order in which they first stand."""
    pairs = dict.fromkeys(pair for values in stated for pair in values.items())
    return [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]


def split_units(texts: Sequence[str]) -> Quantities | None:
    """The numbers and their units, if every text is a quantity such as `1.5mm`, `4.7K` or `2`."""
    parts = [part for text in texts if (part := _NUMBER_AND_UNIT.fullmatch(text))]
    found = Quantities([part[1] for part in parts], [part[2] for part in parts])
    return found if kinds(found.numbers) == NUMBER * len(texts) else None


def in_one_unit(
    table: Table, quantities: Quantities, name: str
) -> tuple[Float[np.ndarray, " n"], str]:
    """The values in their commonest unit, and that unit. Bare prefixes are multiplied out."""
    values, units = np.array(table.parse(quantities.numbers, repr(name))), quantities.units
    uses = Counter(unit for unit, value in zip(units, values, strict=True) if unit or value)
    usual = max(uses, key=uses.__getitem__, default="")
    # K and m alone are kelvins and metres, except in a circuit's steps.
    is_circuit = any(_SPICE_STEP.search(text) for _, text in table.remarks)
    if uses.keys() <= PREFIXES.keys() and (is_circuit or len(uses) > 1 or not is_unit(usual)):
        powers, usual = PREFIXES, ""
    elif not (powers := _powers_of_ten(usual, {*uses})):
        raise table.error(
            f"{name!r} mixes {listed(map(repr, uses))}. Use one unit, or read them as labels with "
            "--categorical."
        )
    scaled = values * 10.0 ** np.array([powers.get(unit, 0) for unit in units])
    return np.array([float(f"{value:.15g}") for value in scaled]), usual  # 4.7K is exactly 4700.


def _powers_of_ten(usual: str, units: set[str]) -> dict[str, int]:
    """The power that turns each unit into the usual one; none unless only their prefixes differ."""
    for usual_prefix, usual_power in PREFIXES.items():
        base = usual.removeprefix(usual_prefix)
        powers = {prefix + base: power - usual_power for prefix, power in PREFIXES.items()}
        if usual.startswith(usual_prefix) and base.isalpha() and units <= powers.keys():
            return powers
    return {usual: 0} if units <= {usual} else {}
