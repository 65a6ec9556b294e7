"""A complex response as real columns: its level in dB, phase, magnitude and two parts."""

import re
from dataclasses import replace

import numpy as np
from jaxtyping import Complex, Float

from guidejax.readers.cells import NUMBER, TEXT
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
    offered: dict[str, np.ndarray] = {}
    for column in np.flatnonzero((table.kinds == TEXT.encode()).any(0)).tolist():
        is_text, name = table.holds(column, TEXT), table.name(column)
        texts = table.cells[is_text, column]
        form = _POLAR if _POLAR.fullmatch(texts[len(texts) // 2]) else _CARTESIAN
        fits = np.array([bool(form.fullmatch(text)) for text in texts])
        if fits.mean() <= 0.5:
            continue
        if not fits.all():
            row = np.flatnonzero(is_text)[fits.argmin()]
            raise table.error(f"{table.cells[row, column][:40]!r} is not a complex number.", row)
        first, second = np.array([form.findall(text)[0] for text in texts], float).T
        values, is_real = np.full(len(table), complex(np.nan, np.nan)), table.holds(column, NUMBER)
        values[is_real] = table.parse(table.cells[is_real, column].tolist(), repr(name))
        if form is _POLAR:
            values[is_text] = 10 ** (first / 20) * np.exp(1j * np.radians(second))
            table.cells[:, column] = next(iter(parts(name, values).values()))
            table.kinds[is_text, column] = NUMBER
        else:
            values[is_text] = first + 1j * second
        offered |= parts(name, values)
    whole = table.extended(offered)
    return replace(whole, on_request=whole.columns[len(table.names) :])
