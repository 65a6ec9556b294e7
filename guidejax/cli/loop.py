"""`guidejax propose` and `guidejax refine`."""

import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidejax.cli import options as shared
from guidejax.cli.cluster import Runners
from guidejax.cli.fit import describe_runs, read_runs, runs_inputs
from guidejax.cli.groups import RunsFile, SolverFile, SpaceEdits, TargetFile, grouped
from guidejax.cli.options import optional
from guidejax.errors import InputError
from guidejax.storage.destinations import check_files, check_folder
from guidejax.storage.earlier import JOURNAL, LOOP_FILES, LOOP_MODEL

if TYPE_CHECKING:
    from guidejax.problem.dataset import Dataset
    from guidejax.problem.space import Space
    from guidejax.problem.target import Target

Wanted = Annotated[Path, typer.Argument(metavar="TARGET", help="The wanted curve.")]


@grouped
def propose(
    runs: shared.Runs,
    target_file: Wanted,
    *,
    output: Annotated[Path, typer.Option("--output", "-o", help="The CSV file of designs.")],
    tolerance: shared.Tolerance = None,
    n: shared.Count = 12,
    pending: Annotated[
        Path | None, optional("A table of designs that are still being run.")
    ] = None,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    surrogate: shared.Surrogate = shared.Kind.auto,
    edits: SpaceEdits,
    layout: RunsFile,
    target_layout: TargetFile,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Choose the next designs to run. Add their curves to the runs, and call it again."""
    check_files(
        output,
        overwrite=force,
        inputs=runs_inputs(runs, layout, target_file, *filter(None, [pending])),
    )
    import guidejax as gj
    from guidejax.readers.runs import read_designs
    from guidejax.storage.tables import write_table

    target = _read_target(target_file, tolerance, target_layout)
    data, target, space = _state(read_runs(runs, layout), target, edits, crop, extrapolate)
    designs = gj.propose(
        data, target, n, space=space, extrapolate=extrapolate, surrogate=surrogate.surrogate(),
        pending=pending and read_designs(pending), seed=seed,
    )  # fmt: skip
    write_table(designs, output)
    typer.echo(f"{designs.attrs['message']}\nWrote {output}.")
    if designs.empty:
        raise typer.Exit(shared.OUT_OF_REACH)


@grouped
def refine(
    runs: shared.Runs,
    target_file: Wanted,
    *,
    command: Annotated[
        str, typer.Option(help="The simulator, as in 'solver {design} {curve}'. No shell is used.")
    ],
    budget: Annotated[int, typer.Option(min=1, help="The most runs, earlier ones included.")],
    output: shared.Folder,
    tolerance: shared.Tolerance = None,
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
    import guidejax as gj
    from guidejax.loop.command import DAY
    from guidejax.problem.checklist import Checklist
    from guidejax.report.design import holds_another_spec
    from guidejax.report.loop import save_refinement

    timeout = DAY if timeout is None else timeout
    simulate = gj.Command(command, timeout=timeout, folder=output / "solver", **vars(solver_layout))
    resuming, written = (output / JOURNAL).exists(), (*LOOP_FILES, LOOP_MODEL)
    inputs = runs_inputs(runs, layout, target_file, *simulate.files)
    check_folder(output, written, overwrite=force, resuming=resuming, inputs=inputs)
    # A cluster may have the program where this machine has not.
    if runners.dask is None and not shutil.which(simulate.words[0]):
        raise InputError(f"The command's {simulate.words[0]!r} is not a program that can be run.")
    target = _read_target(target_file, tolerance, target_layout)
    data, target, space = _state(read_runs(runs, layout), target, edits, crop, extrapolate)
    if not force and holds_another_spec(
        output, Checklist(gj.Spec(bands=target), data.space, data.layout)
    ):
        raise InputError(
            f"{output} holds the results for another target or tolerance. Replace them with "
            "--force, which keeps the runs in the journal, or choose another folder."
        )
    with runners.executor() as executor, solver_layout.named_in_errors(), _terminable():
        typer.echo(f"{'Resuming from' if resuming else 'Each run goes to'} {output / JOURNAL}.")
        result = gj.refine(
            data, target, simulate, budget=budget, batch=batch, space=space,
            extrapolate=extrapolate, journal=output / JOURNAL, executor=executor,
            workers=runners.workers, overlap=runners.overlap,
            surrogate=surrogate.surrogate(), fill=layout.fill, seed=seed,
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


def _read_target(path: Path, tolerance: str | None, layout: TargetFile) -> "Target":
    from guidejax.readers.targets import read_target

    with layout.named_in_errors():
        return read_target(path, tolerance, **vars(layout))


def _state(
    data: "Dataset", target: "Target", edits: SpaceEdits, crop: bool, extrapolate: bool
) -> tuple["Dataset", "Target", "Space"]:
    """Apply the options to the problem, and say what was understood."""
    from guidejax.cli.spaces import edited

    target = target.crop(data.grid[0], data.grid[-1]) if crop else target
    space = edited(data.space, edits)
    typer.echo(describe_runs(data, space.widen() if extrapolate else space))
    typer.echo(f"Target: {target.describe()}.")
    return data, target, space
