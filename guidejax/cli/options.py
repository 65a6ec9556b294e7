"""Options and exit codes that several commands share."""

import warnings
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import guidejax as gj

OUT_OF_REACH = 3

Force = Annotated[bool, typer.Option("--force", help="Replace existing results.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


def optional(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


class Kind(StrEnum):
    auto = "auto"
    field = "field"
    mlp = "mlp"
    gp = "gp"
    lstm = "lstm"
    paper = "paper"

    def surrogate(self) -> Any:
        if self is Kind.paper:
            return gj.LSTM.paper()
        names = {"field": "NeuralField", "mlp": "MLP", "gp": "GP", "lstm": "LSTM"}
        return None if self is Kind.auto else getattr(gj, names[self])()


Surrogate = Annotated[Kind, typer.Option(help="auto tries several, and keeps the most accurate.")]
Tolerance = Annotated[str | None, optional("A number, or a share of the peak: 10%.")]
Crop = Annotated[
    bool, typer.Option("--crop", help="Drop what the target asks beyond the curves' grid.")
]
Extrapolate = Annotated[
    bool,
    typer.Option(
        "--extrapolate", help="Search beyond the data, to 4 standard deviations from its mean."
    ),
]
Runs = Annotated[Path, typer.Argument(help="A table, workbook, folder or .npz of runs.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .gjx file from `fit`.")]
Count = Annotated[int, typer.Option("-n", min=1, help="How many designs.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]


def notes_only() -> warnings.catch_warnings:
    """Silence a reader's warnings, which repeat the notes that the command prints."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)
