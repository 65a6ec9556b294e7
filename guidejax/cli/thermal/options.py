"""Options that several thermal commands share, and the reading of their text."""

from pathlib import Path
from typing import Annotated

import typer

from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs
lazy from guidejax.readers.images import SUFFIXES

Pores = Annotated[
    int | None, typer.Option(help="How many pores each image has, from 1 to 16.  [default: 4]")
]
PoreConductivity = Annotated[
    float,
    typer.Option(help="The conductivity of what fills the pores, over the solid's. 0 is empty."),
]
Solid = Annotated[
    str | None,
    typer.Option(
        help="Which pixels are solid: grey levels (85,170), a colour ('#ff0000'), white, black or "
        "a threshold ('>128'). In black and white, white is solid unless you say otherwise."
    ),
]


def image_inputs(*sources: Path | None) -> Inputs:
    """The image files and folders that a command reads, and so must not write over."""
    return Inputs(*sources, suffixes=SUFFIXES)


def parse_tolerance(text: str) -> float:
    """0.01, from "1%" or "0.01"."""
    try:
        return _share(text)
    except ValueError:
        raise InputError(f"--tolerance must be like 1% or 0.01, not {text!r}.") from None


def parse_porosity(text: str) -> tuple[float, float]:
    """The two ends of "0.2:0.3" or "20:30%", or twice the one number."""
    low, colon, high = text.partition(":")
    if high.strip().endswith("%") and "%" not in low:
        low += "%"
    try:
        return _share(low), _share(high if colon else low)
    except ValueError:
        raise InputError(f"--porosity must be like 0.3, 30% or 0.2:0.3, not {text!r}.") from None


def _share(text: str) -> float:
    return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
