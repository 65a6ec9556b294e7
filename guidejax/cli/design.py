"""`guidejax design`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidejax.cli import options as shared
from guidejax.cli.groups import CurveFile, SpaceEdits, grouped
from guidejax.storage.files import check_destination

if TYPE_CHECKING:
    import numpy as np

    from guidejax.problem.target import Band


class Method(StrEnum):
    smc = "smc"
    nuts = "nuts"
    hmc = "hmc"
    random_walk = "random-walk"


@grouped
def design(
    model_file: shared.ModelFile,
    target_file: Annotated[Path, typer.Argument(metavar="TARGET", help="The wanted curve.")],
    output: shared.Folder,
    *,
    tolerance: shared.Tolerance = None,
    n: shared.Count = 100,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    min_probability: Annotated[float, typer.Option(help="Return no design under this.")] = 0.01,
    sampler: Method = Method.smc,
    edits: SpaceEdits,
    layout: CurveFile,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Find varied designs for a target: designs.csv, curves.csv, report.html and run.json."""
    check_destination(output, folder=True, overwrite=force)
    for name in ("designs.csv", "curves.csv", "run.json", "report.html"):
        shared.require_apart(output / name, model_file, target_file)
    import guidejax as gj
    from guidejax.cli.spaces import edited

    target = gj.read_target(target_file, tolerance, **vars(layout))
    model = gj.load(model_file)
    if crop:
        target = target.crop(model.grid[0], model.grid[-1])
    space = edited(model.space, edits)
    band = target.on(model.grid)
    typer.echo(f"Model: {shared.describe_grid(model.grid)}.")
    for line in (space.widen() if extrapolate else space).describe():
        typer.echo(f"  {line}")
    typer.echo(f"Target: {describe_band(band, model.grid)}.")
    methods = {
        Method.smc: gj.SMC,
        Method.nuts: gj.NUTS,
        Method.hmc: gj.HMC,
        Method.random_walk: gj.RandomWalk,
    }
    result = gj.design(
        model, target, n, space=space, sampler=methods[sampler](), extrapolate=extrapolate,
        min_probability=min_probability, seed=seed,
    )  # fmt: skip
    result.save(output, overwrite=force)
    typer.echo(f"{result.message}\nWrote {output / 'report.html'}, with the tables beside it.")
    if not result.found:
        raise typer.Exit(shared.OUT_OF_REACH)


def describe_band(band: "Band", grid: "np.ndarray") -> str:
    asked = grid[band.binding]
    widths = ((band.upper - band.lower) / 2)[band.binding]
    closed = widths[widths < float("inf")]
    ends = dict.fromkeys(f"±{end(closed):.4g}" for end in (min, max)) if len(closed) else {}
    sides = " and ".join(
        filter(None, [" to ".join(ends), "one-sided" * (len(closed) < len(widths))])
    )
    return f"{sides} at {len(asked)} of {len(grid)} points, x from {asked[0]:g} to {asked[-1]:g}"
