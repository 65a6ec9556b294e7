"""`guidejax thermal dataset` and `guidejax thermal train`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
lazy import pandas as pd

from guidejax.cli.options import Folder, Force, Seed
from guidejax.cli.thermal.options import Pores, Solid, image_inputs
from guidejax.errors import InputError
from guidejax.storage.destinations import check_files, check_folder, results_folder
from guidejax.storage.earlier import IMAGE_TABLE
lazy from guidejax import thermal
lazy from guidejax.report.thermal_training import coverage_figure
lazy from guidejax.thermal.data import Microstructures
lazy from guidejax.thermal.folders import write_folder
lazy from guidejax.thermal.model import DEFAULT_PORES, ThermalModel
lazy from guidejax.thermal.training import STEPS

SIMULATED_IMAGES, SIMULATED_VOLUMES = 10_000, 2_000


def dataset(
    output: Folder,
    pores: Pores = None,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = SIMULATED_IMAGES,
    placement: Annotated[
        Literal["compact", "random"], typer.Option(help="Random placement favours small pores.")
    ] = "compact",
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make and measure images of elliptical pores: PNGs, microstructures.csv and coverage.pdf."""
    check_folder(output, [IMAGE_TABLE, "coverage.pdf"], overwrite=force)
    pores = DEFAULT_PORES if pores is None else pores
    data = thermal.dataset(n, pores, placement=placement, seed=seed)
    table = pd.DataFrame(data.conductivity, columns=["kx", "ky"]).assign(weight=data.weights())
    with results_folder(output, overwrite=force) as scratch:
        write_folder(scratch, data.images, table)
        coverage_figure({placement: data.conductivity}).savefig(scratch / "coverage.pdf")
    typer.echo(f"Wrote {n:,} images, {IMAGE_TABLE} and coverage.pdf to {output}.")


def train(
    output: Annotated[Path, typer.Option("-o", "--output", help="The model's .gjx file.")],
    folder: Annotated[
        Path | None, typer.Argument(help="Your images. Without it, ellipses are simulated.")
    ] = None,
    pores: Pores = None,
    solid: Solid = None,
    tile: Annotated[
        int | None, typer.Option(help="Cut your images into squares of this side.  [default: 128]")
    ] = None,
    volume: Annotated[bool, typer.Option("--volume", help="Learn volumes of ellipsoids.")] = False,
    mixed: Annotated[
        bool,
        typer.Option("--mixed", help="Learn every count up to --pores, filled pores, and walls."),
    ] = False,
    n: Annotated[
        int | None, typer.Option("-n", help="How many to simulate.  [default: 10000; 2000 volumes]")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="How many steps to train for.  [default: 6000]")
    ] = None,
    generator: Annotated[
        Literal["auto", "ellipses", "field"], typer.Option(help="A field has pores of any shape.")
    ] = "auto",
    physics: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="How much the right conductivity counts, against looking like the data.  "
            "[default: 500 for ellipses; 60 for a field]",
        ),
    ] = None,
    rotate: Annotated[bool, typer.Option(help="Also learn from images turned by 90°.")] = True,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Train a generator. If it is stopped, the same command resumes it."""
    check_files(output, overwrite=force, inputs=image_inputs(folder))
    if folder is None:
        if solid is not None or tile is not None:
            raise InputError("--solid and --tile describe your own images. Name their folder.")
        if generator == "field" and (volume or mixed):  # Said now, before minutes of simulating.
            raise InputError("--volume and --mixed need ellipses. Leave out --generator field.")
        data = _simulated(n, pores, volume, mixed, seed)
    elif volume or mixed or n is not None:
        raise InputError("--volume, --mixed and -n describe simulated data. Leave out the folder.")
    elif pores is not None:
        raise InputError("Give a folder or --pores, not both: your images have their own pores.")
    else:
        data = thermal.read_folder(folder, solid, tile=tile)
    typer.echo(f"Training on {_describe_data(data)}.")

    checkpoint = output.with_name(output.name + ".checkpoint")
    if checkpoint.exists():
        typer.echo(f"Resuming from {checkpoint}.")
    steps = STEPS if steps is None else steps
    model = thermal.train(
        data,
        steps=steps,
        generator=generator,
        physics=physics,
        rotate=rotate,
        checkpoint=checkpoint,
        monitor=partial(_echo_errors, steps),
        seed=seed,
    )
    model.save(output)
    checkpoint.unlink()
    typer.echo(f"Wrote {output}: {_describe_model(model)}.")


def _simulated(
    n: int | None, pores: int | None, volume: bool, mixed: bool, seed: int
) -> Microstructures:
    if n is None:
        n = SIMULATED_VOLUMES if volume else SIMULATED_IMAGES
    pores = DEFAULT_PORES if pores is None else pores
    return thermal.dataset(n, pores, dimensions=3 if volume else 2, mixed=mixed, seed=seed)


def _describe_data(data: Microstructures) -> str:
    blocked = sum(~data.conducts())
    left_out = f", less {blocked:,} with no path across" if blocked else ""
    noun = "images" if data.dimensions == 2 else "volumes"
    return f"{len(data):,} {noun}{left_out}; porosity {1 - data.images.mean():.1%}"


def _echo_errors(steps: int, step: int, *errors: float) -> None:
    listed = ", ".join(
        f"k{axis} by {error:.1%}" for axis, error in zip("xyz", errors, strict=False)
    )
    typer.echo(f"Step {step:,} of {steps:,}: on average, an unrefined image misses {listed}.")


def _describe_model(model: ThermalModel) -> str:
    shapes = "ellipses" if model.dimensions == 2 else "ellipsoids"
    if model.architecture.is_mixed:
        return f"1 to {model.architecture.pores} parallel {shapes}, empty or filled, with any wall"
    kind = f"parallel {shapes}, {model.pores} in each" if model.pores else "pores of any shape"
    corners = zip("xyz", model.reach.corners.T, strict=False)
    return f"{kind}; " + ", ".join(f"k{x} {k.min():.2f} to {k.max():.2f}" for x, k in corners)
