"""Text of the form `name=value`, with which simulators label a block, a column or a file."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from guidejax.readers.cells import NUMBER, UNIT, is_unit, kinds
from guidejax.readers.messages import listed
from guidejax.readers.table import Table

POWERS = {"f": -15, "p": -12, "n": -9, "u": -6, "µ": -6, "μ": -6, "m": -3, "c": -2, "": 0}
POWERS |= {"k": 3, "K": 3, "M": 6, "Meg": 6, "meg": 6, "MEG": 6, "G": 9, "T": 12}

_WORD = r"[^\W\d][\w.]{0,80}"
_NAME = rf"{_WORD}(?: ?[(\[][^()\[\]=]{{1,20}}[)\]])?"
# XFOIL writes `1.000 e 6`. A word that has its own `=` is the next name, and no unit.
_QUANTITY = rf"[-+]?[\d.]+(?:,\d+)?(?: ?[eE] ?[-+]?\d+)?(?: {UNIT}|[^\W\d]*)(?![^\s,;)\]}}\"]| *=)"
_LABEL = rf"[^\s,;=(){{}}][^\t,;=(){{}}]{{0,80}}?(?=[\t,;(){{}}]|$|  | {_NAME} *=)"
# A name may have several words only if its `=` is spaced, as in `slot width = 2`.
_STATEMENT = re.compile(
    rf"(?<![\w.])({_NAME}(?==)|(?:{_WORD} ){{0,3}}{_NAME}(?= +=)) *= *"
    rf"('[^']*'|\"[^\"]*\"|{_QUANTITY}|{_LABEL})"
)
_NUMBER_AND_UNIT = re.compile(rf"([-+−]?[\d.,]+(?:[eE][-+]?\d+)?) ?({UNIT}|[^\W\d]*)")
_SPICE_STEP = re.compile(r"step information|\.step|\.param", re.IGNORECASE)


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


def split_units(texts: Sequence[str]) -> tuple[list[str], list[str]] | None:
    """The numbers and their units or prefixes, if every text has that form."""
    parts = [part for text in texts if (part := _NUMBER_AND_UNIT.fullmatch(text))]
    numbers, units = [part[1] for part in parts], [part[2] for part in parts]
    return (numbers, units) if kinds(numbers) == NUMBER * len(texts) else None


def quantities(
    table: Table, split: tuple[list[str], list[str]], name: str
) -> tuple[Float[np.ndarray, " n"], str]:
    """Numbers with units or prefixes, such as `1.5mm` or `4.7K`, in their commonest unit."""
    values, units = np.array(table.parse(split[0], repr(name))), split[1]
    uses = Counter(unit for unit, value in zip(units, values, strict=True) if unit or value)
    usual = max(uses, key=uses.__getitem__, default="")
    # K and m alone are kelvins and metres, except in a circuit's steps.
    is_circuit = any(_SPICE_STEP.search(text) for _, text in table.remarks)
    if uses.keys() <= POWERS.keys() and (is_circuit or len(uses) > 1 or not is_unit(usual)):
        powers, usual = POWERS, ""
    elif not (powers := _powers_from(usual, {*uses})):
        raise table.error(
            f"{name!r} mixes {listed(map(repr, uses))}. Use one unit, or read them as labels with "
            "--categorical."
        )
    scaled = values * 10.0 ** np.array([powers.get(unit, 0) for unit in units])
    return np.array([float(f"{value:.15g}") for value in scaled]), usual  # 4.7K is exactly 4700.


def _powers_from(usual: str, units: set[str]) -> dict[str, int]:
    """The power of ten that turns each unit into the usual one, if only prefixes differ."""
    for own, power in POWERS.items():
        base = usual.removeprefix(own)
        powers = {prefix + base: other - power for prefix, other in POWERS.items()}
        if usual.startswith(own) and base.isalpha() and units <= powers.keys():
            return powers
    return {usual: 0} if units <= {usual} else {}
