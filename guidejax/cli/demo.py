"""`guidejax demo`."""

from pathlib import Path
from typing import Annotated

import typer

import guidejax as gj
from guidejax.cli import options as shared
from guidejax.storage.destinations import Inputs, check_folder
from guidejax.storage.earlier import DESIGN_FILES
lazy from guidejax import nacre
lazy from guidejax.problem.target import Target
lazy from guidejax.report.design import save_result
lazy from guidejax.report.nacre import nacre_check

FILE_TOLERANCE = "10%"  # Of the curve's peak, as in the paper.


def demo(
    output: shared.Folder = Path("guidejax-demo"),
    target: Annotated[
        str,
        typer.Option(
            help="unseen (the curve of a random law), stiff, soft, brittle, plateau, parabola or "
            "noise; or a file of strain (%) and stress (MPa)."
        ),
    ] = "unseen",
    n: shared.Count = 50,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Design nacre interfaces for a stress–strain curve, and check every design by simulation."""
    written = *DESIGN_FILES, "simulated.csv"
    check_folder(output, written, overwrite=force, inputs=Inputs(Path(target)))
    wanted, is_beyond_data = _target(target, seed)
    typer.echo(f"The curve is stress in MPa against strain, x, in %. Target: {wanted.describe()}.")
    result = gj.design(nacre.model(), wanted, n, extrapolate=is_beyond_data, seed=seed)
    typer.echo(result.message)
    check = nacre_check(nacre.analyse(result.designs))  # With no designs, it still names the axes.
    if result.found:
        works = wanted.contains(check.curves, nacre.STRAIN)
        typer.echo(
            f"The model expected {result.probability.mean():.0%} of them to work. In the "
            f"simulator, {works.mean():.0%} do ({works.sum()} of {len(works)})."
        )
    save_result(result, output, overwrite=force, check=check)
    typer.echo(f"Wrote {output / 'report.html'}, with the tables beside it.")
    if not result.found:
        raise typer.Exit(shared.OUT_OF_REACH)


def _target(name: str, seed: int) -> tuple[Target, bool]:
    """The target that --target names, and whether it lies beyond the model's training runs."""
    if name == "unseen":
        return nacre.unseen_targets(1, seed)[0], False
    of_paper = nacre.paper_targets()
    if name in of_paper:
        return of_paper[name], True
    if Path(name).exists():
        return gj.read_target(name, FILE_TOLERANCE), False
    raise gj.InputError(f"--target is unseen, {', '.join(of_paper)} or a file, not {name!r}.")
