"""A complex response as real columns: its level in dB, phase, magnitude and two parts."""

import re
from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float

from guidejax.readers.cells import TEXT
from guidejax.readers.messages import LONGEST_ITEM
from guidejax.readers.statements import statements, subject
from guidejax.readers.table import Table, as_series

DECIMALS = 12  # Of dB and degrees, so that a file's own values come back exactly.

_REAL = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_POLAR = re.compile(rf"\(({_REAL}) ?dB, ?({_REAL}) ?\D{{0,3}}\)")  # As in (-3dB,-45°).
# As in 0.5-0.1i and 0.5,-0.1. Without a point, 5,1 would be a number with a decimal comma.
_CARTESIAN = re.compile(rf"\(?({_REAL})(?:(?=[-+].*[ij]\)?$)|, ?(?=.*\.))({_REAL})[ij]?\)?")


def parts(name: str, values: Complex[np.ndarray, " m"]) -> dict[str, Float[np.ndarray, " m"]]:
    """By name, such as `V phase`. Any statements in the name stay at its end."""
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
    """Offer the parts of each column of complex cells. A column in dB stands for its level."""
    series, offered = list(table.series), []
    for column in table.columns:
        texts = series[column].cells[table.holds(column, TEXT)]
        example = texts[len(texts) // 2] if len(texts) else ""
        if form := next((form for form in (_POLAR, _CARTESIAN) if form.fullmatch(example)), None):
            values = parts(table.name(column), _complex_values(table, column, form))
            # As text, the parts can be stacked with the file's own cells.
            level, *others = (as_series(n, np.char.mod("%.16e", v)) for n, v in values.items())
            offered += [part._replace(on_request=True) for part in (level, *others)]
            if form is _POLAR:
                series[column] = series[column]._replace(cells=level.cells, kinds=level.kinds)
    return replace(table, series=series).extended(offered)


def _complex_values(table: Table, column: int, form: re.Pattern[str]) -> Complex[np.ndarray, " n"]:
    is_text = table.holds(column, TEXT)
    first = table.numbers(column, skip=is_text)
    second = 0 * first  # A plain number has no second part, and a missing one has neither.
    for row in np.flatnonzero(is_text):
        cell = table.series[column].cells[row]
        if not (pair := form.fullmatch(cell)):
            raise table.error(f"{cell[:LONGEST_ITEM]!r} is not a complex number.", row)
        first[row], second[row] = map(float, pair.groups())
    if form is _POLAR:
        return 10 ** (first / 20) * np.exp(1j * np.radians(second))
    return first + 1j * second
