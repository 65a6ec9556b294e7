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
    cells, offered = list(table.cells), dict[str, np.ndarray]()
    for column in table.columns:
        is_text, name = table.holds(column, TEXT), table.name(column)
        texts = table.cells[column][is_text]
        middle = texts[len(texts) // 2] if len(texts) else ""
        if not (form := next((f for f in (_POLAR, _CARTESIAN) if f.fullmatch(middle)), None)):
            continue
        pairs = list(map(form.fullmatch, texts))
        if None in pairs:
            row = np.flatnonzero(is_text)[pairs.index(None)]
            raise table.error(f"{table.cells[column][row][:40]!r} is not a complex number.", row)
        first, second = np.array([pair.groups() for pair in pairs if pair], float).T
        values, is_real = np.full(len(table), complex(np.nan, np.nan)), table.holds(column, NUMBER)
        values[is_real] = table.parse(table.cells[column][is_real].tolist(), repr(name))
        is_polar = form is _POLAR
        values[is_text] = (
            10 ** (first / 20) * np.exp(1j * np.radians(second))
            if is_polar
            else first + 1j * second
        )
        # As text, the parts can be cut and stacked like the file's own cells.
        own = {
            key: np.char.mod("%.16e", part).astype(object)
            for key, part in parts(name, values).items()
        }
        cells[column] = next(iter(own.values())) if is_polar else cells[column]
        offered |= own
    added = range(len(cells), len(cells) + len(offered))
    return replace(table, cells=cells, on_request=added).extended(offered) if offered else table
