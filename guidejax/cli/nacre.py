"""`guidejax nacre`: the nacre simulator."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from guidejax.cli.options import Folder, Force, Seed
from guidejax.errors import InputError
from guidejax.storage.destinations import Inputs, check_files, check_folder, results_folder
lazy from guidejax import nacre
lazy from guidejax.nacre import models
lazy from guidejax.nacre.parameters import checked
lazy from guidejax.nacre.solver import MAX_STEPS
lazy from guidejax.problem.dataset import curve_table
lazy from guidejax.readers.runs import read_designs
lazy from guidejax.storage.tables import write_table, write_tables

app = typer.Typer(
    help="Simulate a nacre-like composite in tension.", no_args_is_help=True, rich_markup_mode=None
)

Output = Annotated[
    Path, typer.Option("--output", "-o", help="The CSV file to write: parameters, then stresses.")
]
_GRID = "stress in MPa at 100 strains from 0 to 4%"
_PROPERTIES = (
    "modulus in GPa, strength and toughness in MPa, failure strain in %, and the interface's "
    "fracture energies in J/m²"
)


@app.command()
def dataset(
    output: Output,
    n: Annotated[int, typer.Option("-n", min=1, help="How many laws to simulate.")] = 1669,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Simulate random interface laws from the training ranges, for `guidejax fit`."""
    check_files(output, overwrite=force)
    runs = nacre.dataset(n, seed)
    write_table(runs.to_pandas(), output)
    typer.echo("Stresses are in MPa and openings in nm; _n is for opening and _s for sliding.")
    typer.echo("\n".join(runs.space.describe()))
    typer.echo(f"Wrote {len(runs):,} runs to {output}: {_GRID}.")


@app.command()
def simulate(
    designs: Annotated[
        Path, typer.Argument(help="A table with the ten parameters by name, in MPa and nm.")
    ],
    output: Output,
    properties: Annotated[
        Path | None, typer.Option(help="Also write modulus, strength and the like to this CSV.")
    ] = None,
    specimen: Annotated[
        Path | None, typer.Option(help='Your own grains: JSON with "vertices" (µm) and "grains".')
    ] = None,
    max_steps: Annotated[
        int | None, typer.Option(min=1, help="Give up on a run after this many steps.")
    ] = None,
    force: Force = False,
) -> None:
    """Simulate the interface laws in a table. A run that does not converge gets empty cells."""
    check_files(output, properties, overwrite=force, inputs=Inputs(designs, specimen))
    grains = nacre.Specimen.read(specimen) if specimen else None
    table = read_designs(designs)
    try:
        laws = checked(table)
    except InputError as error:
        raise InputError(f"{designs}: {error}") from None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", nacre.ConvergenceWarning)
        runs = nacre.analyse(laws, grains, max_steps=max_steps or MAX_STEPS)
    for warning in caught:
        typer.echo(f"Warning: {warning.message}", err=True)

    tables = {output: runs.designs.join(curve_table(runs.curves, nacre.STRAIN))}
    write_tables(tables | ({properties: runs.to_pandas()} if properties else {}))
    typer.echo(f"The specimen has {runs.specimen.describe()}.")
    typer.echo(f"{runs.converged.sum():,} of {len(laws):,} runs converged.")
    typer.echo(f"Wrote {output}: {_GRID}.")
    if properties:
        typer.echo(f"Wrote {properties}: {_PROPERTIES}.")


@app.command()
def rebuild(output: Folder, force: Force = False) -> None:
    """Make the shipped models, mlp.gjx and lstm.gjx, from new simulations."""
    check_folder(output, [f"{kind}.gjx" for kind in models.SURROGATES], overwrite=force)
    with results_folder(output, overwrite=force) as scratch:
        rebuilt = models.rebuild(scratch)
    for kind, model in rebuilt.items():
        typer.echo(f"{model.validation}\nWrote {output / f'{kind}.gjx'}.")
