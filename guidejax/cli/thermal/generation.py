"""`guidejax thermal generate`."""

from pathlib import Path
from typing import Annotated

import typer

from guidejax.cli.options import OUT_OF_REACH, Folder, Force, Seed
from guidejax.cli.thermal.options import PoreConductivity, Pores, parse_porosity, parse_tolerance
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_folder, results_folder
from guidejax.storage.earlier import IMAGE_TABLE
lazy from guidejax import thermal
lazy from guidejax.report.thermal import thermal_report
lazy from guidejax.thermal.folders import write_folder


def generate(
    kx: Annotated[float, typer.Option(help="Conductivity from left to right, over the solid's.")],
    ky: Annotated[float, typer.Option(help="The same from top to bottom.")],
    output: Folder,
    kz: Annotated[
        float | None, typer.Option(help="The same through the slices. It makes volumes.")
    ] = None,
    pores: Pores = None,
    pore_conductivity: PoreConductivity = 0.0,
    porosity: Annotated[
        str | None, typer.Option(help="The pores' share: 0.3, 30% or a range, 0.2:0.3.")
    ] = None,
    min_wall: Annotated[
        float | None, typer.Option(help="The least solid between two pores, in pixels.")
    ] = None,
    n: Annotated[int, typer.Option("-n", help="How many images or volumes.")] = 16,
    refine: Annotated[
        bool,
        typer.Option(
            "--refine/--one-shot",
            help="Adjust each image until it meets the request, or keep it as it is first drawn.",
        ),
    ] = True,
    tolerance: Annotated[
        str, typer.Option(help="The largest relative error in a conductivity.")
    ] = "1%",
    model: Annotated[Path | None, typer.Option(help="A model from `thermal train`.")] = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make images (PNG) or volumes (TIFF and STL), with microstructures.csv and report.html."""
    check_folder(output, [IMAGE_TABLE, "report.html"], overwrite=force, inputs=Inputs(model))
    own_model = None if model is None else thermal.load(model)
    if own_model is not None and pores is not None and not own_model.architecture.is_mixed:
        raise InputError("Give --pores or --model, not both: this model has its own pore count.")
    result = thermal.generate(
        kx,
        ky,
        pores,
        n,
        kz=kz,
        pore_conductivity=pore_conductivity,
        porosity=None if porosity is None else parse_porosity(porosity),
        min_wall=min_wall,
        refine=refine,
        tolerance=parse_tolerance(tolerance),
        model=own_model,
        seed=seed,
    )
    typer.echo(result.message)
    if not result.found:
        raise typer.Exit(OUT_OF_REACH)

    with results_folder(output, overwrite=force) as scratch:
        write_folder(scratch, result.images, result.to_pandas())
        (scratch / "report.html").write_text(thermal_report(result), encoding="utf-8")
    made = "images" if kz is None else "volumes (TIFF and STL)"
    typer.echo(f"Wrote the {made}, {IMAGE_TABLE} and report.html to {output}.")
