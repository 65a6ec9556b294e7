"""`guidejax propose` and `guidejax refine`."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from guidejax.cli import options as shared
from guidejax.cli.cluster import Runners
from guidejax.cli.fit import describe_runs, read_runs, runs_inputs
from guidejax.cli.groups import RunsFile, SolverFile, SpaceEdits, TargetFile, grouped
from guidejax.cli.options import optional
from guidejax.cli.wanted import Asked, cropped, describe_spec, is_spec_file, read_wanted
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_files, check_folder
from guidejax.storage.earlier import JOURNAL, LOOP_FILES, LOOP_MODEL

if TYPE_CHECKING:
    import numpy as np

    from guidejax.problem.dataset import Dataset
    from guidejax.problem.space import Space
    from guidejax.problem.spec import Spec

Start = Annotated[
    Path,
    typer.Argument(
        metavar="RUNS", help="The runs; or to start from nothing, a .toml spec with [parameters]."
    ),
]
Wanted = Annotated[
    Path | None, typer.Argument(metavar="[TARGET]", help="The wanted curve, or a .toml spec.")
]
LeastProbability = Annotated[
    float | None, optional("The chance, or the yield, that an objective's best must have: 0.9.")
]


class Problem(NamedTuple):
    """The runs, or None in a start from nothing; what is wanted; and where to search."""

    data: "Dataset | None"
    spec: "Spec"
    space: "Space"

    @property
    def start(self) -> "Dataset | Space":
        return self.space if self.data is None else self.data


@grouped
def propose(
    runs: Start,
    target_file: Wanted = None,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file of designs.")],
    asked: Asked,
    tolerance: shared.Tolerance = None,
    n: shared.Count = 12,
    pending: Annotated[
        Path | None, optional("A table of designs that are still being run.")
    ] = None,
    min_probability: LeastProbability = None,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    surrogate: shared.Surrogate = shared.Kind.auto,
    edits: SpaceEdits,
    layout: RunsFile,
    target_layout: TargetFile,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Choose the next designs to run. Add their results to the runs, and call it again."""
    check_files(output, overwrite=force, inputs=_inputs(runs, layout, target_file, pending))
    import guidejax as gj
    from guidejax.readers.runs import read_designs
    from guidejax.storage.tables import write_table

    spec = _read_spec(runs, target_file, tolerance, target_layout, asked)
    problem = _read_problem(runs, target_file, spec, layout, edits, crop, extrapolate)
    designs = gj.propose(
        problem.start, problem.spec, n, min_probability=min_probability,
        pending=pending and read_designs(pending), space=problem.space, extrapolate=extrapolate,
        surrogate=surrogate.surrogate(), seed=seed,
    )  # fmt: skip
    write_table(designs, output)
    typer.echo(f"{designs.attrs['message']}\nWrote {output}.")
    if designs.empty:
        raise typer.Exit(shared.OUT_OF_REACH)


@grouped
def refine(
    runs: Start,
    target_file: Wanted = None,
    *,
    command: Annotated[
        str, typer.Option(help="The simulator, as in 'solver {design} {curve}'. No shell is used.")
    ],
    budget: Annotated[int, typer.Option(min=1, help="The most runs, earlier ones included.")],
    output: shared.Folder,
    asked: Asked,
    tolerance: shared.Tolerance = None,
    min_probability: LeastProbability = None,
    batch: Annotated[int | None, optional("Runs between fits; a sixth of the budget.")] = None,
    runners: Runners,
    timeout: Annotated[float | None, optional("The seconds a run may take; a day.")] = None,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    surrogate: shared.Surrogate = shared.Kind.auto,
    edits: SpaceEdits,
    layout: RunsFile,
    target_layout: TargetFile,
    solver_layout: SolverFile,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Run a simulator in a closed loop, and keep the designs that it confirms.

    The same call resumes after a stop, and with a larger budget it goes on.
    """
    # The user's solver may need the same GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import guidejax as gj
    from guidejax.loop.command import DAY
    from guidejax.report.loop import save_refinement

    options = {"timeout": DAY if timeout is None else timeout, **vars(solver_layout)}
    simulate = gj.Command(command, **options)
    resuming, written = (output / JOURNAL).exists(), (*LOOP_FILES, LOOP_MODEL)
    inputs = _inputs(runs, layout, target_file, *simulate.files)
    check_folder(output, written, overwrite=force, resuming=resuming, inputs=inputs)
    # A cluster may have the program where this machine has not.
    if runners.dask is None and not shutil.which(simulate.words[0]):
        raise InputError(f"The command's {simulate.words[0]!r} is not a program that can be run.")
    spec = _read_spec(runs, target_file, tolerance, target_layout, asked)
    problem = _read_problem(runs, target_file, spec, layout, edits, crop, extrapolate)
    grid = _grid(layout.grid) if problem.data is None and layout.grid else None
    if not force:
        _require_same_spec(output, problem)
    outputs = _outputs(problem.data, layout, solver_layout)
    simulate = gj.Command(command, outputs=outputs, folder=output / "solver", **options)
    with runners.executor() as executor, solver_layout.named_in_errors(), _terminable():
        typer.echo(f"{'Resuming from' if resuming else 'Each run goes to'} {output / JOURNAL}.")
        result = gj.refine(
            problem.start, problem.spec, simulate, budget=budget, batch=batch,
            min_probability=min_probability, space=problem.space, extrapolate=extrapolate,
            journal=output / JOURNAL, executor=executor, workers=runners.workers,
            overlap=runners.overlap, surrogate=surrogate.surrogate(), grid=grid, fill=layout.fill,
            seed=seed,
        )  # fmt: skip
    result = replace(result, message=solver_layout.with_prefix(result.message))
    save_refinement(result, output, overwrite=force, resuming=True)
    typer.echo(f"{result.message}\nWrote {output / 'report.html'}, with the tables beside it.")
    if not result.found:
        raise typer.Exit(shared.OUT_OF_REACH)


@contextmanager
def _terminable() -> Iterator[None]:
    """Take `kill` as Ctrl-C, so that no solver is left running."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _inputs(runs: Path, layout: RunsFile, *others: Path | None) -> Inputs:
    return runs_inputs(runs, layout, *filter(None, others))


def _read_spec(
    runs: Path, target_file: Path | None, tolerance: str | None, layout: TargetFile, asked: Asked
) -> "Spec":
    """In a start from nothing, one file may hold both the parameters and what is wanted."""
    import guidejax as gj

    if is_spec_file(runs) and target_file is not None and gj.read_spec(runs).describe():
        raise InputError(
            f"{runs} is a spec, and so is {target_file}. Leave one out, or give the runs first."
        )
    path = runs if target_file is None and is_spec_file(runs) else target_file
    return read_wanted(path, tolerance, layout, asked)


def _read_problem(
    runs: Path,
    target_file: Path | None,
    spec: "Spec",
    layout: RunsFile,
    edits: SpaceEdits,
    crop: bool,
    extrapolate: bool,
) -> Problem:
    """Apply the options to the problem, and say what was understood."""
    import guidejax as gj
    from guidejax.cli.spaces import edited

    if is_spec_file(runs):
        if (stated := gj.read_space(runs)) is None:
            raise InputError(f"To start from nothing, {runs} needs a table of [parameters].")
        if crop:
            raise InputError("--crop needs the grid of some runs, and there are none.")
        data, space = None, edited(stated, edits)
        typer.echo("\n  ".join(["No runs yet.", *space.describe()]))
    else:
        stated = gj.read_space(target_file) if target_file and is_spec_file(target_file) else None
        data = _read_runs_in(runs, layout, stated, spec)
        spec = cropped(spec, data.layout) if crop else spec
        space = edited(data.space.narrow(stated), edits)
        typer.echo(describe_runs(data, space.widen() if extrapolate else space))
    typer.echo(describe_spec(spec))
    return Problem(data, spec, space)


def _read_runs_in(path: Path, layout: RunsFile, stated: "Space | None", spec: "Spec") -> "Dataset":
    """A space that states every parameter replaces the one that a few runs would suggest."""
    from guidejax.loop.job import with_conditions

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


def _grid(text: str) -> "np.ndarray":
    import numpy as np

    from guidejax.readers.resampling import read_grid
    from guidejax.readers.table import Table

    return read_grid(Table("The solver's curves", np.zeros(0)), text)


def _outputs(data: "Dataset | None", layout: RunsFile, solver: SolverFile) -> str | None:
    """The solver writes the responses that the runs have, or that --outputs names."""
    if data is not None and data.layout.named:
        return ",".join(data.layout.names)
    return layout.outputs if data is None and solver.y is None else None


def _require_same_spec(folder: Path, problem: Problem) -> None:
    import guidejax as gj
    from guidejax.loop.job import with_conditions
    from guidejax.problem.checklist import Checklist
    from guidejax.report.design import holds_another_spec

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
