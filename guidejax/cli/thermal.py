"""`guidejax thermal`: measure, generate, dataset and train."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from guidejax.cli.options import OUT_OF_REACH, Force, Seed
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_files, check_folder, results_folder
from guidejax.storage.earlier import IMAGE_TABLE

app = typer.Typer(
    help="Porous microstructures with a given thermal conductivity.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Folder = Annotated[Path, typer.Option("-o", "--output", help="The folder for the results.")]
Pores = Annotated[int | None, typer.Option(help="1, 2, 4 or 8.  [default: 4]")]
Solid = Annotated[
    str | None,
    typer.Option(
        help="Which pixels are solid: grey levels (85,170), a colour ('#ff0000'), white, black or "
        "a threshold ('>128'). In black and white, white is solid unless you say otherwise."
    ),
]


@app.command()
def measure(
    images: Annotated[list[Path], typer.Argument(help="PNG or TIFF files, or folders of them.")],
    solid: Solid = None,
    pore_conductivity: Annotated[float, typer.Option(help="Relative to the solid's.")] = 0.0,
    tolerance: Annotated[str, typer.Option(help="The solver's relative error.")] = "0.01%",
    max_iterations: Annotated[int, typer.Option(help="Where the solver gives up.")] = 5_000,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A CSV file.")] = None,
    force: Force = False,
) -> None:
    """Measure kx (left to right) and ky (top to bottom), relative to the solid's."""
    from guidejax.storage.tables import write_table
    from guidejax.thermal.folders import measure_files

    check_files(output, overwrite=force, inputs=_images(*images))
    table = measure_files(
        images,
        solid,
        pore_conductivity,
        tolerance=_fraction(tolerance),
        max_iterations=max_iterations,
    )
    pores = f"conduct at {pore_conductivity:g}" if pore_conductivity else "insulate"
    typer.echo(f"Solid is {solid or 'white (or 1)'}; pores {pores}.")
    for row in table.to_dict("records"):
        typer.echo(
            f"{row['file']}: {row['width']} × {row['height']} pixels, porosity "
            f"{row['porosity']:.1%}, kx = {_spell(row['kx'])}, ky = {_spell(row['ky'])}"
        )
    if output is not None:
        write_table(table, output)
    if not table["converged"].all():
        raise InputError(
            f"The solver did not converge in {max_iterations} iterations on "
            f"{sum(~table['converged'])} of {len(table)} images. Raise --max-iterations or "
            "--tolerance."
        )


@app.command()
def generate(
    kx: Annotated[float, typer.Option(help="Left to right, relative to the solid's.")],
    ky: Annotated[float, typer.Option(help="Top to bottom, relative to the solid's.")],
    output: Folder,
    pores: Pores = None,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = 16,
    refine: Annotated[bool, typer.Option("--refine/--one-shot", help="Screen and refine.")] = True,
    tolerance: Annotated[str, typer.Option(help="The largest relative error.")] = "1%",
    model: Annotated[Path | None, typer.Option(help="A model from `thermal train`.")] = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make images with the given conductivities: PNGs, microstructures.csv and report.html."""
    from guidejax import thermal
    from guidejax.report.thermal import thermal_report
    from guidejax.thermal.folders import write_folder

    check_folder(output, [IMAGE_TABLE, "report.html"], overwrite=force, inputs=Inputs(model))
    if model is not None and pores is not None:
        raise InputError("Give --pores or --model, not both: a model has its own pore count.")
    chosen = thermal.load(model or (4 if pores is None else pores))
    result = thermal.generate(
        kx, ky, n=n, refine=refine, tolerance=_fraction(tolerance), model=chosen, seed=seed
    )
    typer.echo(result.message)
    if not result.found:
        raise typer.Exit(OUT_OF_REACH)
    with results_folder(output, overwrite=force) as scratch:
        write_folder(scratch, result.images, result.to_pandas())
        (scratch / "report.html").write_text(thermal_report(result, chosen), encoding="utf-8")
    typer.echo(f"Wrote the images, microstructures.csv and report.html to {output}.")


@app.command()
def dataset(
    output: Folder,
    pores: Pores = None,
    n: Annotated[int, typer.Option("-n", help="How many images.")] = 10_000,
    placement: Annotated[
        Literal["compact", "random"], typer.Option(help="Random placement favours small pores.")
    ] = "compact",
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make and measure images of elliptical pores: PNGs, microstructures.csv and coverage.pdf."""
    import pandas as pd

    from guidejax import thermal
    from guidejax.report.thermal import coverage_figure
    from guidejax.thermal.folders import write_folder

    check_folder(output, [IMAGE_TABLE, "coverage.pdf"], overwrite=force)
    data = thermal.dataset(n, 4 if pores is None else pores, placement=placement, seed=seed)
    table = pd.DataFrame(data.conductivity, columns=["kx", "ky"]).assign(weight=data.weights())
    with results_folder(output, overwrite=force) as scratch:
        write_folder(scratch, data.images, table)
        coverage_figure({placement: data.conductivity}).savefig(scratch / "coverage.pdf")
    typer.echo(f"Wrote {n:,} images, microstructures.csv and coverage.pdf to {output}.")


@app.command()
def train(
    output: Annotated[Path, typer.Option("-o", "--output", help="The model's .gjx file.")],
    folder: Annotated[Path | None, typer.Argument(help="Your images; else, ellipses.")] = None,
    pores: Pores = None,
    solid: Solid = None,
    tile: Annotated[int | None, typer.Option(help="The side of a tile, in pixels.")] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Generator updates.  [default: 6000]")
    ] = None,
    generator: Annotated[
        Literal["auto", "ellipses", "field"], typer.Option(help="A field has pores of any shape.")
    ] = "auto",
    physics: Annotated[float | None, typer.Option(help="The solver's weight in the loss.")] = None,
    rotate: Annotated[bool, typer.Option(help="Also learn from images turned by 90°.")] = True,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Train a generator. If it is stopped, the same command resumes it."""
    from guidejax import thermal
    from guidejax.thermal.training import STEPS

    check_files(output, overwrite=force, inputs=_images(folder))
    if folder is None:
        if solid is not None or tile is not None:
            raise InputError("--solid and --tile describe your own images. Name their folder.")
        data = thermal.dataset(pores=4 if pores is None else pores, seed=seed)
    elif pores is not None:
        raise InputError("Give a folder or --pores, not both: your images have their own pores.")
    else:
        data = thermal.read_folder(folder, solid, tile=tile)
    blocked = len(data) - (data.conductivity.min(1) > 0).sum()
    left_out = f", less {blocked:,} with no path across" if blocked else ""
    typer.echo(
        f"Training on {len(data):,} images{left_out}; porosity {1 - data.images.mean():.1%}."
    )
    checkpoint = output.with_name(output.name + ".checkpoint")
    if checkpoint.exists():
        typer.echo(f"Resuming from {checkpoint}.")
    model = thermal.train(
        data,
        steps=STEPS if steps is None else steps,
        generator=generator,
        physics=physics,
        rotate=rotate,
        checkpoint=checkpoint,
        monitor=lambda step, x, y: typer.echo(
            f"Step {step}: FEM error {x:.1%} in kx, {y:.1%} in ky"
        ),
        seed=seed,
    )
    model.save(output)
    checkpoint.unlink()
    kind = f"parallel ellipses, {model.pores} an image" if model.pores else "pores of any shape"
    (x0, y0), (x1, y1) = model.reach.corners.min(0), model.reach.corners.max(0)
    typer.echo(f"Wrote {output}: {kind}; kx {x0:.2f} to {x1:.2f}, ky {y0:.2f} to {y1:.2f}.")


def _images(*sources: Path | None) -> Inputs:
    from guidejax.readers.images import SUFFIXES

    return Inputs(*sources, suffixes=SUFFIXES)


def _fraction(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise InputError(f"--tolerance must be like 1% or 0.01, not {text!r}.") from None


def _spell(conductivity: float) -> str:
    if conductivity == 0:
        return "0 (no path across)"
    return f"{conductivity:.4g}" if conductivity > 0 else "unknown (not converged)"
