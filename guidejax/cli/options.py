"""Options and exit codes that several commands share."""

from typing import Annotated

import typer

OUT_OF_REACH = 3

Force = Annotated[bool, typer.Option("--force", help="Replace existing results.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
