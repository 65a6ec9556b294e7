"""`guidejax demo`."""

from pathlib import Path
from typing import Annotated

import typer

from guidejax.cli import options as shared
from guidejax.storage.destinations import Inputs, check_folder
from guidejax.storage.earlier import DESIGN_FILES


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
    import guidejax as gj
    from guidejax import nacre
    from guidejax.report.design import save_result
    from guidejax.report.nacre import nacre_check

    named = nacre.paper_targets()
    if target == "unseen":
        wanted = nacre.unseen_targets(1, seed)[0]
    elif target in named:
        wanted = named[target]
    elif Path(target).exists():
        wanted = gj.read_target(target, "10%")
    else:
        raise gj.InputError(f"--target is unseen, {', '.join(named)} or a file, not {target!r}.")
    typer.echo(f"Target: stress in MPa against strain in %, {wanted.describe()}.")
    result = gj.design(nacre.model(), wanted, n, extrapolate=target in named, seed=seed)
    typer.echo(result.message)
    check = None
    if result.found:
        check = nacre_check(nacre.analyse(result.designs))
        feasible = wanted.contains(check.curves, nacre.STRAIN)
        typer.echo(
            f"Claimed: {result.probability.mean():.1%} on average. "
            f"By simulation: {feasible.mean():.1%} ({feasible.sum()} of {len(feasible)})."
        )
    save_result(result, output, overwrite=force, check=check)
    typer.echo(f"Wrote {output / 'report.html'}, with the tables beside it.")
    if not result.found:
        raise typer.Exit(shared.OUT_OF_REACH)
