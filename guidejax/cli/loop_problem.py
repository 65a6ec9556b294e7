"""Reading what `propose` and `refine` are asked: the runs or a space, and the spec."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import typer

import guidejax as gj
from guidejax.cli.fit import describe_runs, read_runs
from guidejax.cli.groups import RunsFile, SpaceEdits, TargetFile
from guidejax.cli.wanted import Asked, cropped, describe_spec, is_spec_file, read_wanted
from guidejax.errors import InputError
from guidejax.storage.earlier import LOOP_MODEL
lazy from guidejax.cli.spaces import edited
lazy from guidejax.loop.job import with_conditions
lazy from guidejax.problem.checklist import Checklist
lazy from guidejax.problem.dataset import Dataset
lazy from guidejax.problem.space import Space
lazy from guidejax.problem.spec import Spec
lazy from guidejax.report.design import holds_another_spec


class Problem(NamedTuple):
    """The runs, or None in a start from nothing; what is wanted; and where to search."""

    # In quotes, since a named tuple reads its annotations, which would import these for `--help`.
    data: "Dataset | None"
    spec: "Spec"
    space: "Space"

    @property
    def start(self) -> Dataset | Space:
        return self.space if self.data is None else self.data


def read_loop_spec(
    runs: Path, target_file: Path | None, tolerance: str | None, layout: TargetFile, asked: Asked
) -> Spec:
    """What is wanted. In a start from nothing, the file of parameters may hold that too."""
    if is_spec_file(runs) and target_file is not None and gj.read_spec(runs).describe():
        raise InputError(
            f"{runs} is a spec, and so is {target_file}. Leave one out, or give the runs first."
        )
    path = runs if target_file is None and is_spec_file(runs) else target_file
    return read_wanted(path, tolerance, layout, asked)


def read_problem(
    runs: Path,
    target_file: Path | None,
    spec: Spec,
    layout: RunsFile,
    edits: SpaceEdits,
    crop: bool,
    extrapolate: bool,
) -> Problem:
    """Apply the options to the problem, and say what was understood."""
    if is_spec_file(runs):
        if (stated := gj.read_space(runs)) is None:
            raise InputError(f"To start from nothing, {runs} needs a table of [parameters].")
        if crop:
            raise InputError("--crop needs the grid of some runs, and there are none.")
        data, space = None, edited(stated, edits)
        typer.echo("\n  ".join(["No runs yet.", *space.describe()]))
    else:
        stated = gj.read_space(target_file) if target_file and is_spec_file(target_file) else None
        data = _runs_in_stated_space(runs, layout, stated, spec)
        spec = cropped(spec, data.layout) if crop else spec
        space = edited(data.space.narrow(stated), edits)
        typer.echo(describe_runs(data, space.widen() if extrapolate else space))
    typer.echo(describe_spec(spec))
    return Problem(data, spec, space)


def _runs_in_stated_space(
    path: Path, layout: RunsFile, stated: Space | None, spec: Spec
) -> Dataset:
    """The runs. A space that states every parameter replaces the one that they would suggest."""
    data = read_runs(path, layout)
    if stated is None or not {*data.space.names} <= {*stated.names, *spec.conditions}:
        return data
    space = with_conditions(stated, spec)
    if {*data.space.names} != {*space.names} and layout.parameters is None:
        data = read_runs(path, replace(layout, parameters=list(space.names)))  # type: ignore[arg-type]
    with suppress(InputError):  # The runs have a label that the stated space leaves out.
        if stated.contains(data.designs).all():
            notes = data.notes
            designs, failed = space.table(data.designs), space.table(data.failed)
            data = data.replace(space=space, designs=designs, failed=failed)
            data.notes = notes
    return data


def require_same_spec(folder: Path, problem: Problem) -> None:
    """Refuse to replace the results of another target, since they would not be superseded."""
    spec, space = problem.spec, with_conditions(problem.space, problem.spec)
    if problem.data is not None:
        responses = problem.data.layout
    elif (folder / LOOP_MODEL).exists():
        responses = gj.load(folder / LOOP_MODEL).layout
    else:
        return
    checklist = Checklist(spec.amended(space.rules_on(*spec.conditions)), space, responses)
    if holds_another_spec(folder, checklist):
        raise InputError(
            f"{folder} holds the results for another target or tolerance. Replace them with "
            "--force, which keeps the runs in the journal, or choose another folder."
        )
