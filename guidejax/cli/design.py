"""`guidejax design`."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import guidejax as gj
from guidejax.cli import options as shared
from guidejax.cli.cluster import Cluster
from guidejax.cli.groups import CurveFile, Group, SpaceEdits, grouped
from guidejax.cli.wanted import Asked, cropped, describe_spec, is_spec_file, read_wanted
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_folder
from guidejax.storage.earlier import DESIGN_FILES, SUMMARY
lazy from guidejax.cli.spaces import edited
lazy from guidejax.problem.checklist import Checklist
lazy from guidejax.problem.space import Space
lazy from guidejax.problem.spec import Spec
lazy from guidejax.report.summary import folder_names, save_results
lazy from guidejax.sampling.base import Sampler


class Method(StrEnum):
    smc = "smc"
    nuts = "nuts"
    hmc = "hmc"
    random_walk = "random-walk"

    def sampler(self) -> Sampler:
        """Only the chosen one is imported, since BlackJAX is slow to load."""
        return gj.RandomWalk() if self is Method.random_walk else getattr(gj, self.upper())()


@dataclass
class Rows(Group):
    rows: Annotated[bool, typer.Option("--rows", help="Each row of TARGET is a target.")] = False
    name: Annotated[str | None, shared.optional("With --rows, the column of names.")] = None
    response: Annotated[str | None, shared.optional("With --rows, the curve's columns.")] = None


@grouped
def design(
    model_file: shared.ModelFile,
    target_files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TARGET]...", help="A wanted curve or a .toml spec, or several."),
    ] = None,
    *,
    output: shared.Folder,
    asked: Asked,
    tolerance: shared.Tolerance = None,
    n: shared.Count = 100,
    crop: shared.Crop = False,
    extrapolate: shared.Extrapolate = False,
    min_probability: Annotated[
        float | None,
        shared.optional("Return no design under this: 0.01, or 0.9 with an objective."),
    ] = None,
    sampler: Method = Method.smc,
    edits: SpaceEdits,
    table: Rows,
    layout: CurveFile,
    cluster: Cluster,
    seed: shared.Seed = 0,
    force: shared.Force = False,
) -> None:
    """Find designs for a target or a spec: designs.csv, curves.csv, report.html and run.json.

    Several targets get a folder each, and summary.csv. The exit code is 3 if any is out of reach.
    """
    leads = cluster.join()
    target_files = target_files or []
    names, targets = zip(*_read(target_files, tolerance, table, layout, asked), strict=True)
    many = table.rows or len(targets) > 1
    folders = folder_names(names) if many else ["."]
    written = [f"{folder}/{name}" for folder in folders for name in DESIGN_FILES] + [SUMMARY] * many
    if leads:
        check_folder(output, written, overwrite=force, inputs=Inputs(model_file, *target_files))

    model = gj.load(model_file)
    space = edited(model.space.narrow(_stated_space(target_files)), edits)
    lines = [f"Model: {model.layout}."]
    lines += [f"  {line}" for line in (space.widen() if extrapolate else space).describe()]
    wanted = []
    for name, target in zip(names, targets, strict=True):
        label = f"Target {name!r}" if many else "Target"
        try:
            wanted.append(cropped(target, model.layout) if crop else target)
            Checklist(wanted[-1], model.space, model.layout)
            lines.append(describe_spec(wanted[-1], label))
        except InputError as error:
            raise InputError(f"{label}: {error}" if many else str(error)) from None
    if leads:
        typer.echo("\n".join(lines))

    results = gj.design(
        model, wanted, n, space=space, sampler=sampler.sampler(), extrapolate=extrapolate,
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
    paths: list[Path], tolerance: str | None, table: Rows, layout: CurveFile, asked: Asked
) -> list[tuple[str, Spec]]:
    """The specs, each under the name of its file or of its row."""
    if not table.rows or not paths:
        if table.name or table.response:
            raise InputError("--name and --response describe a table of targets. Add --rows.")
        named: list[tuple[str, Path | None]] = [(path.stem, path) for path in paths] or [("", None)]
        return [(name, read_wanted(path, tolerance, layout, asked)) for name, path in named]
    options = vars(layout).copy()
    if any(options.pop(name) for name in ("x", "y", "branch")):
        raise InputError("--x, --y and --branch describe columns of points. Drop them, or --rows.")
    options |= {"name": table.name, "response": table.response}
    rows = [pair for path in paths for pair in gj.read_targets(path, tolerance, **options).items()]
    return [(name, asked.added_to(gj.Spec(bands=target))) for name, target in rows]


def _stated_space(paths: list[Path]) -> Space | None:
    """The parameters that a spec file gives, which narrow the search."""
    spaces = [gj.read_space(path) for path in paths if is_spec_file(path)]
    if any(spaces) and len(paths) > 1:
        raise InputError(
            "Several targets share one space, so give it with --bound, not [parameters]."
        )
    return spaces[0] if spaces else None
