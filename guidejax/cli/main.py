"""The `guidejax` command. Commands import the library as they run, so that `--help` is quick."""

import atexit
import gc
import io
import sys
import warnings
from contextlib import nullcontext

import typer

from guidejax.cli import demo, design, fit, loop, nacre, thermal
from guidejax.cli.cache import compile_cache, trace_cache
from guidejax.errors import InputError
from guidejax.runtime.heartbeat import heartbeat
from guidejax.storage.inputs import separate_inputs

BAD_INPUT = 2

app = typer.Typer(
    help="Inverse design with honest uncertainty.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo.demo, fit.fit, design.design, fit.predict, loop.propose):
    app.command()(trace_cache()(_command))
app.command()(loop.refine)
app.add_typer(nacre.app, name="nacre")
app.add_typer(thermal.app, name="thermal")


def run() -> None:
    """Run the command line, with compiled code cached between runs."""
    # A name that the terminal's or the pipe's encoding lacks must not end a finished job.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and tracing make a million lasting objects, which need not be looked over so often,
    # nor at all on the way out.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    watched = sys.stderr.isatty()  # A terminal gets bars instead.
    try:
        with compile_cache(), separate_inputs(), nullcontext() if watched else heartbeat():
            app()
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(BAD_INPUT)
