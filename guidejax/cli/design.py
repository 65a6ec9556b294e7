"""`guidejax design`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guidejax.cli import options as shared
from guidejax.cli.cluster import Cluster
from guidejax.cli.groups import CurveFile, Group, SpaceEdits, grouped
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_folder
from guidejax.storage.earlier import DESIGN_FILES, SUMMARY

if TYPE_CHECKING:
    import numpy as np

    from guidejax.problem.target import Band, Target


class Method(StrEnum):
    smc = "smc"
    nuts = "nuts"
    hmc = "hmc"
    random_walk = "random-walk"


@dataclass
class Rows(Group):
    rows: Annotated[bool, typer.Option("--rows", help="Each row of TARGET is a target.")] = False
    name: Annotated[str | None, shared.optional("With --rows, the column of names.")] = None
    response: Annotated[str | None, shared.optional("With --rows, the curve's columns.")] = None


@grouped
def design(
    model_file: shared.ModelFile,
    target_files: Annotated[
        list[Path], typer.Argument(metavar="TARGET...", help="The wanted curve, or several.")
    ],
    output: shared.Folder,
    *,
    tolerance: shared.Tolerance = None,
    n: shared.Count = 100,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    min_probability: Annotated[float, typer.Option(help="Return no design under this.")] = 0.01,
    sampler: Method = Method.smc,
    edits: SpaceEdits,
    table: Rows,
    layout: CurveFile,
    cluster: Cluster,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Find varied designs for a target: designs.csv, curves.csv, report.html and run.json.

    Several targets get a folder each, and summary.csv. The exit code is 3 if any is out of reach.
    """
    leads = cluster.join()
    import guidejax as gj
    from guidejax.cli.spaces import edited
    from guidejax.report.summary import folder_names, save_results

    names, targets = zip(*_read(target_files, tolerance, table, layout), strict=True)
    many = table.rows or len(targets) > 1
    folders = folder_names(names) if many else ["."]
    written = [f"{folder}/{name}" for folder in folders for name in DESIGN_FILES] + [SUMMARY] * many
    if leads:
        check_folder(output, written, overwrite=force, inputs=Inputs(model_file, *target_files))

    model = gj.load(model_file)
    space = edited(model.space, edits)
    lines = [f"Model: {shared.describe_grid(model.grid)}."]
    lines += [f"  {line}" for line in (space.widen() if extrapolate else space).describe()]
    wanted = []
    for name, target in zip(names, targets, strict=True):
        label = f"Target {name!r}" if many else "Target"
        try:
            wanted.append(target.crop(model.grid[0], model.grid[-1]) if crop else target)
            lines.append(f"{label}: {describe_band(wanted[-1].on(model.grid), model.grid)}.")
            model.limits(wanted[-1])
        except InputError as error:
            raise InputError(f"{label}: {error}" if many else str(error)) from None
    if leads:
        typer.echo("\n".join(lines))

    methods = {
        Method.smc: gj.SMC,
        Method.nuts: gj.NUTS,
        Method.hmc: gj.HMC,
        Method.random_walk: gj.RandomWalk,
    }
    results = gj.design(
        model, wanted, n, space=space, sampler=methods[sampler](), extrapolate=extrapolate,
        min_probability=min_probability, seed=seed,
    )  # fmt: skip
    found = sum(result.found for result in results)
    if leads and many:
        save_results(names, results, output, overwrite=force)
        for name, result in zip(names, results, strict=True):
            typer.echo(f"{name!r}: {result.message}")
        typer.echo(
            f"Found designs for {found} of {len(results)} targets. Wrote {output / SUMMARY}, with "
            "a folder for each beside it."
        )
    elif leads:
        results[0].save(output, overwrite=force)
        typer.echo(results[0].message)
        typer.echo(f"Wrote {output / 'report.html'}, with the tables beside it.")
    if found < len(results):
        raise typer.Exit(shared.OUT_OF_REACH)


def _read(
    paths: list[Path], tolerance: str | None, table: Rows, layout: CurveFile
) -> list[tuple[str, "Target"]]:
    """The targets, each under the name of its file or of its row."""
    import guidejax as gj

    options = vars(layout).copy()
    if not table.rows:
        if table.name or table.response:
            raise InputError("--name and --response describe a table of targets. Add --rows.")
        return [(path.stem, gj.read_target(path, tolerance, **options)) for path in paths]
    if any(options.pop(name) for name in ("x", "y", "branch")):
        raise InputError("--x, --y and --branch describe columns of points. Drop them, or --rows.")
    options |= {"name": table.name, "response": table.response}
    return [pair for path in paths for pair in gj.read_targets(path, tolerance, **options).items()]


def describe_band(band: "Band", grid: "np.ndarray") -> str:
    asked = grid[band.binding]
    if not len(asked):
        return "asked only between the points of the curves"
    widths = ((band.upper - band.lower) / 2)[band.binding]
    closed = widths[widths < float("inf")]
    ends = dict.fromkeys(f"±{end(closed):.4g}" for end in (min, max)) if len(closed) else {}
    sides = " and ".join(
        filter(None, [" to ".join(ends), "one-sided" * (len(closed) < len(widths))])
    )
    return f"{sides} at {len(asked)} of {len(grid)} points, x from {asked[0]:g} to {asked[-1]:g}"
