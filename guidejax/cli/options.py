"""Options and exit codes that several commands share."""

import warnings
from pathlib import Path
from typing import Annotated, Any

import typer

from guidejax.errors import InputError

OUT_OF_REACH = 3

Force = Annotated[bool, typer.Option("--force", help="Replace existing results.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


def optional(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


# How a file was saved. Each is needed only when a message asks for it.
Sheet = Annotated[str | None, optional("A workbook's sheet.")]
Lines = Annotated[str | None, optional("The table's lines with its header, such as 12:240.")]
Separator = Annotated[str | None, optional("One character, tab or space.")]
Decimal = Annotated[str | None, optional("The decimal mark.")]
Encoding = Annotated[str | None, optional("Such as cp1252.")]
X = Annotated[str | None, optional("The column of x, by name or 0-based index.")]
Y = Annotated[str | None, optional("The column of y.")]
Branch = Annotated[str | None, optional("Of a loop, keep loading, unloading or all.")]

Bound = Annotated[list[str] | None, optional("NAME=LOW:HIGH, or NAME=A,B for choices. Repeatable.")]
Fix = Annotated[list[str] | None, optional("NAME=VALUE. Repeatable.")]
Constraint = Annotated[list[str] | None, optional("Such as 'a / b < c'. Repeatable.")]
Release = Annotated[
    bool, typer.Option("--release", help="Drop the relations and gaps inferred from the runs.")
]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A .gjx file from `fit`.")]
Count = Annotated[int, typer.Option("-n", min=1, help="How many designs.")]
Folder = Annotated[Path, typer.Option("--output", "-o", help="The folder for the results.")]


def require_apart(output: Path, *others: Path | None) -> None:
    """Not even `--force` may write over a command's own input."""
    if any(other and other.resolve() == output.resolve() for other in others):
        raise InputError(f"{output} is also an input or another output. Choose another name.")


def notes_only() -> warnings.catch_warnings:
    """Silence a reader's warnings, which repeat the notes that the command prints."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def describe_grid(grid: Any) -> str:
    return f"curves of {len(grid)} points, x from {grid[0]:g} to {grid[-1]:g}"
