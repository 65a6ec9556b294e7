"""`guidejax thermal`: measure, generate, dataset and train."""

import typer

from guidejax.cli.thermal.generation import generate
from guidejax.cli.thermal.measurement import measure
from guidejax.cli.thermal.training import dataset, train

app = typer.Typer(
    help="Porous microstructures with a given thermal conductivity.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
for _command in (measure, generate, dataset, train):
    app.command()(_command)
