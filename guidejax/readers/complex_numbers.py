"""A complex response as real columns: its level in dB, phase, magnitude and two parts."""

import re
from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float

from guidejax.readers.cells import TEXT
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Table

_REAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_POLAR = re.compile(rf"\(({_REAL}) ?dB, ?({_REAL}) ?\D{{0,3}}\)")
_CARTESIAN = re.compile(rf"\(?({_REAL})(?:(?=[-+].*[ij]\)?$)|, ?(?=.*\.))({_REAL})[ij]?\)?")
DECIMALS = 12  # Of dB and degrees, so that a file's own values come back exactly.


def parts(name: str, values: Complex[np.ndarray, " m"]) -> dict[str, Float[np.ndarray, " m"]]:
    with np.errstate(divide="ignore"):
        level = 20 * np.log10(abs(values))
    found = {
        "dB": level.round(DECIMALS),
        "phase": np.angle(values, deg=True).round(DECIMALS),
        "magnitude": abs(values),
        "real": values.real,
        "imag": values.imag,
    }
    stated = "".join(f" {key}='{value}'" for key, value in statements(name).items())
    return {f"{subject(name)} {part}{stated}": column for part, column in found.items()}


def with_parts(table: Table) -> Table:
    """Offer the parts of each column of complex cells. One in dB stands for its level."""
    cells, offered = list(table.cells), dict[str, np.ndarray]()
    for column in table.columns:
        texts = table.cells[column][table.holds(column, TEXT)]
        usual = texts[len(texts) // 2] if len(texts) else ""
        if form := next((form for form in (_POLAR, _CARTESIAN) if form.fullmatch(usual)), None):
            own = parts(table.name(column), _values(table, column, form))
            # As text, the parts can be cut and stacked like the file's own cells.
            as_text = [np.char.mod("%.16e", part).astype(object) for part in own.values()]
            offered |= zip(own, as_text, strict=True)
            cells[column] = as_text[0] if form is _POLAR else cells[column]
    added = range(len(cells), len(cells) + len(offered))
    return replace(table, cells=cells, on_request=added).extended(offered) if offered else table


def _values(table: Table, column: int, form: re.Pattern[str]) -> Complex[np.ndarray, " n"]:
    is_text = table.holds(column, TEXT)
    first = table.numbers(column, skip=is_text)
    second = 0 * first  # A plain number has no second part, and a missing one has neither.
    for row in np.flatnonzero(is_text):
        if not (pair := form.fullmatch(cell := table.cells[column][row])):
            raise table.error(f"{cell[:40]!r} is not a complex number.", row)
        first[row], second[row] = map(float, pair.groups())
    if form is _POLAR:
        return 10 ** (first / 20) * np.exp(1j * np.radians(second))
    return first + 1j * second
