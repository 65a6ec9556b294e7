"""`guidejax thermal`: measure, generate, dataset and train."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from guidejax.cli.options import OUT_OF_REACH, Force, Seed
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_files, check_folder, results_folder
from guidejax.storage.earlier import IMAGE_TABLE

SIMULATED_IMAGES, SIMULATED_VOLUMES = 10_000, 2_000

app = typer.Typer(
    help="Porous microstructures with a given thermal conductivity.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Folder = Annotated[Path, typer.Option("-o", "--output", help="The folder for the results.")]
Pores = Annotated[int | None, typer.Option(help="How many, from 1 to 16.  [default: 4]")]
PoreConductivity = Annotated[
    float, typer.Option(help="That of the second phase, relative to the solid's. 0 is empty.")
]
Solid = Annotated[
    str | None,
    typer.Option(
        help="Which pixels are solid: grey levels (85,170), a colour ('#ff0000'), white, black or "
        "a threshold ('>128'). In black and white, white is solid unless you say otherwise."
    ),
]


@app.command()
def measure(
    images: Annotated[
        list[Path], typer.Argument(help="PNG, TIFF or .npy files, or folders of images.")
    ],
    solid: Solid = None,
    pore_conductivity: PoreConductivity = 0.0,
    volume: Annotated[
        bool, typer.Option("--volume", help="Read each stack, .npy or folder as one volume.")
    ] = False,
    tensor: Annotated[
        bool, typer.Option("--tensor", help="The full tensor and its axes, as a periodic cell.")
    ] = False,
    tolerance: Annotated[str, typer.Option(help="The solver's relative error.")] = "0.01%",
    max_iterations: Annotated[int, typer.Option(help="Where the solver gives up.")] = 5_000,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="A CSV file.")] = None,
    force: Force = False,
) -> None:
    """Measure kx (left to right), ky (top to bottom) and kz, relative to the solid's."""
    from guidejax.storage.tables import write_table
    from guidejax.thermal.folders import measure_files

    check_files(output, overwrite=force, inputs=_images(*images))
    table = measure_files(
        images,
        solid,
        pore_conductivity,
        dimensions=3 if volume else 2,
        tensor=tensor,
        tolerance=_fraction(tolerance),
        max_iterations=max_iterations,
    )
    pores = f"conduct at {pore_conductivity:g}" if pore_conductivity else "insulate"
    typer.echo(f"Solid is {solid or 'white (or 1)'}; pores {pores}.")
    for row in table.to_dict("records"):
        size = " × ".join(str(row[side]) for side in ("width", "height", "depth") if side in row)
        values = _spell_tensor(row) if tensor else _spell_directions(row)
        unit = "voxels" if volume else "pixels"
        typer.echo(f"{row['file']}: {size} {unit}, porosity {row['porosity']:.1%}, {values}")
    if not volume and table["file"].str.endswith(" page 2").any():
        typer.echo("Each page was measured alone. To take a stack as one volume, add --volume.")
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
    kz: Annotated[float | None, typer.Option(help="Through the slices. Makes volumes.")] = None,
    pores: Pores = None,
    pore_conductivity: PoreConductivity = 0.0,
    porosity: Annotated[
        str | None, typer.Option(help="The second phase's share: 0.3, 30% or a range, 0.2:0.3.")
    ] = None,
    min_wall: Annotated[
        float | None, typer.Option(help="The least solid between two pores, in pixels.")
    ] = None,
    n: Annotated[int, typer.Option("-n", help="How many images or volumes.")] = 16,
    refine: Annotated[bool, typer.Option("--refine/--one-shot", help="Screen and refine.")] = True,
    tolerance: Annotated[str, typer.Option(help="The largest relative error.")] = "1%",
    model: Annotated[Path | None, typer.Option(help="A model from `thermal train`.")] = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Make images (PNG) or volumes (TIFF and STL), with microstructures.csv and report.html."""
    from guidejax import thermal
    from guidejax.report.thermal import thermal_report
    from guidejax.thermal.folders import write_folder

    check_folder(output, [IMAGE_TABLE, "report.html"], overwrite=force, inputs=Inputs(model))
    own = None if model is None else thermal.load(model)
    if own is not None and pores is not None and not own.architecture.is_mixed:
        raise InputError("Give --pores or --model, not both: this model has its own pore count.")
    result = thermal.generate(
        kx,
        ky,
        pores,
        n,
        kz=kz,
        pore_conductivity=pore_conductivity,
        porosity=None if porosity is None else _porosity(porosity),
        min_wall=min_wall,
        refine=refine,
        tolerance=_fraction(tolerance),
        model=own,
        seed=seed,
    )
    typer.echo(result.message)
    if not result.found:
        raise typer.Exit(OUT_OF_REACH)
    with results_folder(output, overwrite=force) as scratch:
        write_folder(scratch, result.images, result.to_pandas())
        (scratch / "report.html").write_text(thermal_report(result), encoding="utf-8")
    made = "images" if kz is None else "volumes (TIFF and STL)"
    typer.echo(f"Wrote the {made}, microstructures.csv and report.html to {output}.")


@app.command()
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
    import pandas as pd

    from guidejax import thermal
    from guidejax.report.thermal import coverage_figure
    from guidejax.thermal.folders import write_folder
    from guidejax.thermal.model import DEFAULT_PORES

    check_folder(output, [IMAGE_TABLE, "coverage.pdf"], overwrite=force)
    data = thermal.dataset(
        n, DEFAULT_PORES if pores is None else pores, placement=placement, seed=seed
    )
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
    volume: Annotated[bool, typer.Option("--volume", help="Learn volumes of ellipsoids.")] = False,
    mixed: Annotated[
        bool, typer.Option("--mixed", help="Learn every count up to --pores, phase and wall.")
    ] = False,
    n: Annotated[
        int | None, typer.Option("-n", help="How many to simulate.  [default: 10000; 2000 volumes]")
    ] = None,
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
    from guidejax.thermal.model import DEFAULT_PORES
    from guidejax.thermal.training import STEPS

    check_files(output, overwrite=force, inputs=_images(folder))
    if folder is None:
        if solid is not None or tile is not None:
            raise InputError("--solid and --tile describe your own images. Name their folder.")
        count = (SIMULATED_VOLUMES if volume else SIMULATED_IMAGES) if n is None else n
        settings: dict[str, Any] = {"dimensions": 3 if volume else 2, "mixed": mixed, "seed": seed}
        data = thermal.dataset(count, DEFAULT_PORES if pores is None else pores, **settings)
    elif volume or mixed or n is not None:
        raise InputError("--volume, --mixed and -n describe simulated data. Leave out the folder.")
    elif pores is not None:
        raise InputError("Give a folder or --pores, not both: your images have their own pores.")
    else:
        data = thermal.read_folder(folder, solid, tile=tile)
    blocked = len(data) - (data.conductivity.min(1) > 0).sum()
    left_out = f", less {blocked:,} with no path across" if blocked else ""
    counted = f"{len(data):,} {'volumes' if volume else 'images'}"
    typer.echo(f"Training on {counted}{left_out}; porosity {1 - data.images.mean():.1%}.")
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
        monitor=_echo_errors,
        seed=seed,
    )
    model.save(output)
    checkpoint.unlink()
    typer.echo(f"Wrote {output}: {_describe(model)}.")


def _echo_errors(step: int, *errors: float) -> None:
    listed = ", ".join(
        f"{error:.1%} in k{axis}" for axis, error in zip("xyz", errors, strict=False)
    )
    typer.echo(f"Step {step}: FEM error {listed}")


def _describe(model: Any) -> str:
    shapes = "ellipses" if model.dimensions == 2 else "ellipsoids"
    if model.architecture.is_mixed:
        return f"1 to {model.architecture.pores} parallel {shapes}, for any second phase and wall"
    kind = f"parallel {shapes}, {model.pores} in each" if model.pores else "pores of any shape"
    corners = zip("xyz", model.reach.corners.T, strict=False)
    return f"{kind}; " + ", ".join(f"k{x} {k.min():.2f} to {k.max():.2f}" for x, k in corners)


def _images(*sources: Path | None) -> Inputs:
    from guidejax.readers.images import SUFFIXES

    return Inputs(*sources, suffixes=SUFFIXES)


def _share(text: str) -> float:
    return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)


def _fraction(text: str) -> float:
    try:
        return _share(text)
    except ValueError:
        raise InputError(f"--tolerance must be like 1% or 0.01, not {text!r}.") from None


def _porosity(text: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    if high.strip().endswith("%") and "%" not in low:
        low += "%"
    try:
        return _share(low), _share(high if colon else low)
    except ValueError:
        raise InputError(f"--porosity must be like 0.3, 30% or 0.2:0.3, not {text!r}.") from None


def _spell_directions(row: dict[Any, Any]) -> str:
    return ", ".join(f"k{axis} = {_spell(row[f'k{axis}'])}" for axis in "xyz" if f"k{axis}" in row)


def _spell_tensor(row: dict[Any, Any]) -> str:
    if not row["converged"]:
        return "tensor unknown (not converged)"
    axes = "xyz" if "depth" in row else "xy"

    def number(name: str, decimals: int = 4) -> str:
        return f"{round(row[name], decimals) + 0.0:g}"  # Adding 0 turns −0 into 0.

    entries = [f"k{a}{b} = {number(f'k{a}{b}')}" for a in axes for b in axes if a <= b]
    principal = [
        f"{number(f'k{rank}')} along ({', '.join(number(f'k{rank}_{a}', 3) for a in axes)})"
        for rank in range(1, len(axes) + 1)
    ]
    return f"{', '.join(entries)}\n  Principal conductivities: {'; '.join(principal)}"


def _spell(conductivity: float) -> str:
    if conductivity == 0:
        return "0 (no path across)"
    return f"{conductivity:.4g}" if conductivity > 0 else "unknown (not converged)"
