"""Text of the form `name=value`, with which simulators label a block, a column or a file."""

import re

from guidejax.readers.cells import UNIT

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
