"""`guidejax propose` and `guidejax refine`."""

import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
lazy import numpy as np

import guidejax as gj
from guidejax.cli import options as shared
from guidejax.cli.cluster import Runners
from guidejax.cli.fit import runs_inputs
from guidejax.cli.groups import RunsFile, SolverFile, SpaceEdits, TargetFile, grouped
from guidejax.cli.loop_problem import read_loop_spec, read_problem, require_same_spec
from guidejax.cli.options import optional
from guidejax.cli.wanted import Asked
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_files, check_folder
from guidejax.storage.earlier import JOURNAL, LOOP_FILES, LOOP_MODEL
lazy from guidejax.loop.command import DAY
lazy from guidejax.problem.dataset import Dataset
lazy from guidejax.readers.resampling import read_grid
lazy from guidejax.readers.runs import read_designs
lazy from guidejax.readers.table import Table
lazy from guidejax.report.loop import save_refinement
lazy from guidejax.storage.tables import write_table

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
    float | None, optional("With an objective: the chance, or yield, to reach. Default 0.9.")
]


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
    spec = read_loop_spec(runs, target_file, tolerance, target_layout, asked)
    problem = read_problem(runs, target_file, spec, layout, edits, crop, extrapolate)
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
    batch: Annotated[int | None, optional("Runs between fits; up to budget / 6.")] = None,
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
    options = {"timeout": DAY if timeout is None else timeout, **vars(solver_layout)}
    simulate = gj.Command(command, **options)
    resuming, written = (output / JOURNAL).exists(), (*LOOP_FILES, LOOP_MODEL)
    inputs = _inputs(runs, layout, target_file, *simulate.files)
    check_folder(output, written, overwrite=force, resuming=resuming, inputs=inputs)
    # A cluster may have the program where this machine has not.
    if runners.dask is None and not shutil.which(simulate.words[0]):
        raise InputError(f"The command's {simulate.words[0]!r} is not a program that can be run.")
    spec = read_loop_spec(runs, target_file, tolerance, target_layout, asked)
    problem = read_problem(runs, target_file, spec, layout, edits, crop, extrapolate)
    grid = _grid(layout.grid) if problem.data is None and layout.grid else None
    if not force:
        require_same_spec(output, problem)
    outputs = _outputs(problem.data, layout, solver_layout)
    simulate = gj.Command(command, outputs=outputs, folder=output / "solver", **options)
    with runners.executor() as executor, solver_layout.named_in_errors(), _kill_as_interrupt():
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
def _kill_as_interrupt() -> Iterator[None]:
    """Take `kill` as Ctrl-C, so that no solver is left running."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _inputs(runs: Path, layout: RunsFile, *others: Path | None) -> Inputs:
    return runs_inputs(runs, layout, *filter(None, others))


def _grid(text: str) -> np.ndarray:
    """The x that --grid states. There are no runs yet whose table could hold it."""
    return read_grid(Table("The solver's curves", np.zeros(0)), text)


def _outputs(data: Dataset | None, layout: RunsFile, solver: SolverFile) -> str | None:
    """The solver writes the responses that the runs have, or that --outputs names."""
    if data is not None and data.layout.named:
        return ",".join(data.layout.names)
    return layout.outputs if data is None and solver.y is None else None
