"""Options that come in groups, each written once and spread over a command's signature."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_type_hints

import typer

from guidejax.cli.options import optional
from guidejax.errors import InputError


@dataclass
class Group:
    prefix: ClassVar[str] = ""


@dataclass
class TableFile(Group):
    """How a file was saved. Each option is needed only when a message asks for it."""

    sheet: Annotated[str | None, optional("A workbook's sheet.")]
    lines: Annotated[str | None, optional("The table's lines with its header, such as 12:240.")]
    separator: Annotated[str | None, optional("One character, tab or space.")]
    decimal: Annotated[str | None, optional("The decimal mark.")]
    encoding: Annotated[str | None, optional("Such as cp1252.")]

    def with_prefix(self, message: str) -> str:
        """A reader's message, asking for this group's options by their names here."""
        names = "|".join(field.name for field in fields(self))
        flag = rf"--{self.prefix.replace('_', '-')}\1"
        return re.sub(rf"--({names}) \(\1= in Python\)", flag, message)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(self.with_prefix(str(error))) from None


@dataclass
class CurveFile(TableFile):
    x: Annotated[str | None, optional("The column of x, by name or 0-based index.")]
    y: Annotated[str | None, optional("The column of y.")]
    branch: Annotated[str | None, optional("Of a loop, keep loading, unloading or all.")]


@dataclass
class RunsFile(CurveFile):
    parameters: Annotated[str | None, optional("Their columns, as a,b or first:last.")]
    outputs: Annotated[str | None, optional("The responses to read, such as F,mass_g.")]
    response: Annotated[str | None, optional("The curve's columns, or their prefix.")]
    categorical: Annotated[str | None, optional("Parameters whose numbers are labels.")]
    groups: Annotated[str | None, optional("The column that ties replicates together.")]
    run: Annotated[str | None, optional("The column that names each run or its file.")]
    curves: Annotated[Path | None, optional("A folder of one curve a run, or a table.")]
    grid: Annotated[str | None, optional("Resample the curves to FIRST:LAST:POINTS.")]
    fill: Annotated[float | None, optional("The value beyond a curve's ends.")]


class TargetFile(CurveFile):
    """For a command that reads runs as well."""

    prefix = "target_"


class SolverFile(CurveFile):
    prefix = "curve_"


@dataclass
class SpaceEdits(Group):
    bound: Annotated[
        list[str] | None, optional("NAME=LOW:HIGH, or NAME=A,B for choices. Repeatable.")
    ]
    fix: Annotated[list[str] | None, optional("NAME=VALUE. Repeatable.")]
    constraint: Annotated[list[str] | None, optional("Such as 'a / b < c'. Repeatable.")]
    release: Annotated[
        bool, typer.Option("--release", help="Drop the relations and gaps inferred from the runs.")
    ] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the options of each `Group` argument, and gather them again for the call."""
    signature = inspect.signature(command)
    groups = {p.name: p.annotation for p in signature.parameters.values() if _is_group(p)}
    flat: list[inspect.Parameter] = []
    for parameter in signature.parameters.values():
        flat += _options(parameter.annotation) if _is_group(parameter) else [parameter]

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(group.prefix + f.name) for f in fields(group)))
        command(**values)

    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in flat]
    call.__signature__ = signature.replace(parameters=flat)  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call


def _is_group(parameter: inspect.Parameter) -> bool:
    return is_dataclass(parameter.annotation)


def _options(group: type[Group]) -> list[inspect.Parameter]:
    hints = get_type_hints(group, include_extras=True)
    return [
        inspect.Parameter(
            group.prefix + field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=getattr(group, field.name, None),
            annotation=hints[field.name],
        )
        for field in fields(group)
    ]
