"""Progress on standard error: a bar on a terminal or in a notebook, and else a line at times."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import Event, Lock, Thread
from typing import Any

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from guidejax.runtime.compiling import tracing

BLANK = {"text/plain": ""}
REDRAW_SECONDS = 0.5
LINE_SECONDS = 30.0  # Often enough to show life in a log, and too seldom for quick work to print.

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
        with _every(REDRAW_SECONDS, lambda: output.update(bar)):
            yield
    finally:
        output.update(BLANK, raw=True)


def _in_log(bar: Progress) -> AbstractContextManager[None]:
    (task,) = bar.tasks

    def print_line() -> None:
        done = f"{task.percentage:.0f}% done" if task.total and task.completed else "still working"
        with suppress(OSError):  # A reader that has gone must not disturb the work.
            print(f"{task.description}: {done} after {task.elapsed:.0f} s", file=sys.stderr)

    return _every(LINE_SECONDS, print_line)


@contextmanager
def _every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
    """Repeat the action on another thread, for as long as the block lasts."""
    ended = Event()

    def repeat() -> None:
        while not ended.wait(seconds):
            action()

    (thread := Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
