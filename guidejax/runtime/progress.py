"""Progress bars, on standard error, and only on a terminal or in a notebook."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Lock, Thread

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from guidejax.runtime.compiling import tracing

BLANK = {"text/plain": ""}

_on_screen = Lock()


@contextmanager
def progress(label: str | None, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. Only the outermost labelled bar is drawn."""
    console = Console(stderr=True) if label and not tracing() else None
    watched = console is not None and (console.is_terminal or console.is_jupyter)
    if not (label and watched and _on_screen.acquire(blocking=False)):
        yield lambda amount: None
        return
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=total)
    try:
        with _in_notebook(bar) if bar.console.is_jupyter else bar:
            yield lambda amount: bar.advance(task, amount)
    finally:
        _on_screen.release()


@contextmanager
def _in_notebook(bar: Progress) -> Iterator[None]:
    """Redraw a plain output, since Rich's own live display would need widgets."""
    from IPython.display import display

    output, done = display(BLANK, raw=True, display_id=True), Event()

    def redraw() -> None:
        while not done.wait(0.5):
            output.update(bar)

    (painter := Thread(target=redraw, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        painter.join()
        output.update(BLANK, raw=True)
