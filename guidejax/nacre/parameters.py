"""The ten parameters of the interface law: their names, usual ranges and limits."""

from typing import Any

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.problem.space import Space

MOST_DESIGNS = 1_000_000

_MODES = ("n", "s")
_RANGES = {
    "yield_stress": (100.0, 250.0),
    "hardening_stress": (20.0, 100.0),
    "yield_opening": (0.143, 0.333),
    "hardening_opening": (1.43, 3.10),
    "softening_opening": (1.19, 3.10),
}
# Beyond these, products of parameters leave the range of single precision.
_SMALLEST, _LARGEST = 1e-9, 1e6
# This forgives a design on a slope constraint that was rounded for a file.
_SLOPE_MARGIN = 1e-4


def space() -> Space:
    """The training ranges (MPa and nm; `_n` opening, `_s` sliding) and both slope constraints."""
    return Space(
        {f"{name}_{mode}": ends for mode in _MODES for name, ends in _RANGES.items()},
        constraints=[
            f"hardening_stress_{m} / hardening_opening_{m} < yield_stress_{m} / yield_opening_{m}"
            for m in _MODES
        ],
    )


def checked(designs: Any) -> pd.DataFrame:
    """Designs as a table of the ten parameters. They may lie far outside the training ranges."""
    table = space().table(designs)
    if len(table) > MOST_DESIGNS:
        raise InputError(f"{len(table):,} designs are too many. The limit is {MOST_DESIGNS:,}.")
    _check_sizes(table)
    _check_slopes(table)
    return table


def _check_sizes(table: pd.DataFrame) -> None:
    for name, values in table.items():
        # A flat plateau is a law like any other.
        least = 0 if str(name).startswith("hardening_stress") else _SMALLEST
        for row in np.flatnonzero(~values.between(least, _LARGEST))[:1]:
            raise InputError(
                f"Row {row} (counting from 0) has {name} = {values[row]:g}. It must be from "
                f"{least:g} to {_LARGEST:g}, with stresses in MPa and openings in nm."
            )


def _check_slopes(table: pd.DataFrame) -> None:
    for mode in _MODES:
        elastic = table[f"yield_stress_{mode}"] / table[f"yield_opening_{mode}"]
        hardening = table[f"hardening_stress_{mode}"] / table[f"hardening_opening_{mode}"]
        for row in np.flatnonzero(hardening > elastic * (1 + _SLOPE_MARGIN))[:1]:
            raise InputError(
                f"Row {row} (counting from 0) hardens at {hardening[row]:g} MPa/nm, more steeply "
                f"than its elastic slope of {elastic[row]:g}, which needs negative damage. Keep "
                f"{space().constraints[_MODES.index(mode)]}."
            )
