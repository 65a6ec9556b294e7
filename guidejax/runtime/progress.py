"""Progress bars, on standard error, and only on a terminal or in a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

_on_screen = Lock()


@contextmanager
def progress(label: str | None, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. Only the outermost labelled bar is drawn."""
    console = Console(stderr=True) if label else None
    watched = console is not None and (console.is_terminal or console.is_jupyter)
    if not (label and watched and _on_screen.acquire(blocking=False)):
        yield lambda amount: None
        return
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    try:
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(label, total=total)
            yield lambda amount: bar.advance(task, amount)
    finally:
        _on_screen.release()
