"""Progress on standard error: a bar on a terminal or in a notebook, and else a line at times."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Lock
from typing import Any

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from guidejax.runtime.compiling import tracing
from guidejax.runtime.heartbeat import every, heartbeat

BLANK = {"text/plain": ""}
REDRAW_SECONDS = 0.5

_on_screen = Lock()


@contextmanager
def progress(label: str | None, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. Only the outermost labelled bar is shown."""
    if not (label and not tracing() and _on_screen.acquire(blocking=False)):
        yield lambda amount: None
        return
    try:
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        task = bar.add_task(label, total=total)
        with _shown(bar):
            yield lambda amount: bar.advance(task, amount)
    finally:
        _on_screen.release()


def _shown(bar: Progress) -> AbstractContextManager[Any]:
    if bar.console.is_jupyter:
        return _in_notebook(bar)
    return bar if bar.console.is_terminal else _in_log(bar)


@contextmanager
def _in_notebook(bar: Progress) -> Iterator[None]:
    """Redraw a plain output, since Rich's own live display would need widgets."""
    from IPython.display import display

    output = display(BLANK, raw=True, display_id=True)
    try:
        with every(REDRAW_SECONDS, lambda: output.update(bar)):
            yield
    finally:
        output.update(BLANK, raw=True)


def _in_log(bar: Progress) -> AbstractContextManager[None]:
    (task,) = bar.tasks

    def activity() -> str:
        return task.description + (f": {task.percentage:.0f}% done." if task.total else ".")

    return heartbeat(activity)
