"""A line now and then on standard error, so that a log shows that long work is alive."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread

LINE_SECONDS = 30.0  # Often enough for a log, and too seldom for quick work to print anything.

_activities: list[Callable[[], str]] = []


@contextmanager
def heartbeat(activity: Callable[[], str] = lambda: "") -> Iterator[None]:
    """The outermost of these prints the lines, and the innermost `activity` says what goes on."""
    start = time.monotonic()

    def print_line() -> None:
        line = f"Still working after {time.monotonic() - start:.0f} s. {_activities[-1]()}"
        with suppress(OSError):  # A reader that has gone must not disturb the work.
            print(line.strip(), file=sys.stderr)

    with ExitStack() as stack:
        _activities.append(activity)
        stack.callback(_activities.remove, activity)
        if len(_activities) == 1:
            stack.enter_context(every(LINE_SECONDS, print_line))
        yield


@contextmanager
def every(seconds: float, action: Callable[[], None]) -> Iterator[None]:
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
