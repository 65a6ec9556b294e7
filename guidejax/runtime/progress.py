"""Progress on standard error: a bar on a terminal or in a notebook, and else a line at times."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import Lock
from typing import Any

from rich.console import Console
from rich.progress import Progress, Task, TimeElapsedColumn

from guidejax.runtime.compiling import tracing
from guidejax.runtime.heartbeat import every, heartbeat

BLANK = {"text/plain": ""}
REDRAW_SECONDS = 0.5

# There is room for two bars: one for the whole work, and one for the step that it is at.
_whole, _step = Lock(), Lock()
_on_screen: list[Progress] = []


@contextmanager
def progress(label: str | None, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar. Only the two outermost labelled bars are shown."""
    with ExitStack() as stack:
        if label and not tracing() and (display := _free_display(stack)):
            task = display.add_task(label, total=total)
            stack.callback(display.remove_task, task)
            yield lambda amount: display.advance(task, amount)
        else:
            yield lambda amount: None


def _free_display(stack: ExitStack) -> Progress | None:
    """The display, if it has room for another bar, which stays taken until `stack` closes."""
    if _whole.acquire(blocking=False):
        stack.callback(_whole.release)
        columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
        console = Console(stderr=True)
        display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        _on_screen.append(display)
        stack.callback(_on_screen.clear)
        stack.enter_context(_shown(display))
        return display
    if _step.acquire(blocking=False):
        stack.callback(_step.release)
        return next(iter(_on_screen), None)
    return None


def _shown(display: Progress) -> AbstractContextManager[Any]:
    if display.console.is_jupyter:
        return _in_notebook(display)
    return display if display.console.is_terminal else _in_log(display)


@contextmanager
def _in_notebook(display: Progress) -> Iterator[None]:
    """Redraw a plain output, since Rich's own live display would need widgets."""
    import IPython.display

    output = IPython.display.display(BLANK, raw=True, display_id=True)
    try:
        with every(REDRAW_SECONDS, lambda: output.update(display)):
            yield
    finally:
        output.update(BLANK, raw=True)


def _in_log(display: Progress) -> AbstractContextManager[None]:
    def sentence(task: Task) -> str:
        return task.description + (f": {task.percentage:.0f}% done." if task.total else ".")

    return heartbeat(lambda: " Current step: ".join(map(sentence, display.tasks)))
