"""`guidejax thermal measure`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from guidejax.cli.options import Force
from guidejax.cli.thermal.options import PoreConductivity, Solid, image_inputs, parse_tolerance
from guidejax.errors import InputError
from guidejax.storage.destinations import check_files
lazy from guidejax.storage.tables import write_table
lazy from guidejax.thermal.folders import measure_files

Row = dict[Any, Any]  # Of the table from `measure_files`.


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
    check_files(output, overwrite=force, inputs=image_inputs(*images))
    table = measure_files(
        images,
        solid,
        pore_conductivity,
        dimensions=3 if volume else 2,
        tensor=tensor,
        tolerance=parse_tolerance(tolerance),
        max_iterations=max_iterations,
    )
    pores = f"have a conductivity of {pore_conductivity:g}" if pore_conductivity else "are empty"
    typer.echo(
        f"Solid is {solid or 'white (or 1)'}, and the pores {pores}. Conductivities are relative "
        "to the solid's."
    )
    for row in table.to_dict("records"):
        values = _spell_tensor(row) if tensor else _spell_directions(row)
        typer.echo(f"{row['file']}: {_spell_size(row)}, porosity {row['porosity']:.1%}, {values}")
    if not volume and table["file"].str.endswith(" page 2").any():
        typer.echo("Each page was measured alone. To take a stack as one volume, add --volume.")
    if output is not None:
        write_table(table, output)
        typer.echo(f"Wrote {output}.")
    if not table["converged"].all():
        raise InputError(
            f"The solver did not converge in {max_iterations} iterations on "
            f"{sum(~table['converged'])} of {len(table)} images. Raise --max-iterations or "
            "--tolerance."
        )


def _axes(row: Row) -> str:
    return "xyz" if "depth" in row else "xy"


def _spell_size(row: Row) -> str:
    size = f"{row['width']} × {row['height']}"
    return f"{size} × {row['depth']} voxels" if "depth" in row else f"{size} pixels"


def _spell_directions(row: Row) -> str:
    return ", ".join(f"k{axis} = {_spell_conductivity(row[f'k{axis}'])}" for axis in _axes(row))


def _spell_conductivity(conductivity: float) -> str:
    if conductivity == 0:
        return "0 (no path across)"
    return f"{conductivity:.4g}" if conductivity > 0 else "unknown (not converged)"


def _spell_tensor(row: Row) -> str:
    if not row["converged"]:
        return "tensor unknown (not converged)"

    def number(name: str, decimals: int = 4) -> str:
        return f"{round(row[name], decimals) + 0.0:g}"  # Adding 0 turns −0 into 0.

    axes = _axes(row)
    entries = [f"k{a}{b} = {number(f'k{a}{b}')}" for a in axes for b in axes if a <= b]
    principal = [
        f"{number(f'k{rank}')} along ({', '.join(number(f'k{rank}_{a}', 3) for a in axes)})"
        for rank in range(1, len(axes) + 1)
    ]
    return (
        f"{', '.join(entries)}\n  Principal conductivities: {'; '.join(principal)}. "
        f"Directions are ({', '.join(axes)}), with y running down."
    )
