"""Making runs, here or on an executor, and stopping them with no finished run lost."""

from collections.abc import Callable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    wait,
)
from contextlib import suppress
from typing import Any

import pandas as pd

from guidejax.loop.command import Command
from guidejax.loop.execution import Outcome, Simulate, attempt, failure_of
from guidejax.loop.machine import MachineError

POLL_SECONDS = 0.2  # The longest wait for a run to end, before anything else is looked at.
# These are no fault of the design that meets them.
BREAKDOWNS = BrokenExecutor, CancelledError, MachineError

Record = Callable[[int, Outcome], None]


class Workers:
    """The runs under way on a `concurrent.futures` executor or, without one, in this thread.

    Attributes:
        running: Each run's future, by the run's number. It gives None if the run never began.
    """

    def __init__(self, simulate: Simulate, executor: Executor | None):
        self.simulate, self._executor = simulate, executor
        self.running: dict[int, Future[Any]] = {}

    def count(self) -> int | None:
        """How many runs can be made at a time, if the executor says."""
        if self._executor is None:
            return 1
        return getattr(self._executor, "_max_workers", None)  # Pools have no public way to it.

    def task_name(self) -> str:
        """A name by which a restart can find a run, if runs outlive this process."""
        return ""

    def start(self, number: int, design: dict[str, Any], task: str = "") -> None:
        if self._executor is None:
            done: Future[Outcome] = Future()
            done.set_result(attempt(self.simulate, as_series(design)))
            self.running[number] = done
        else:
            self.running[number] = self._executor.submit(attempt, self.simulate, as_series(design))

    def take_over(self, number: int, task: str) -> None:
        """Add a run that an earlier process began, if it is still to be had."""

    def discard(self, task: str) -> None:
        """Let go of a run that an earlier process began."""

    def collect(self, record: Record) -> None:
        """Wait a moment, and record the runs that have ended."""
        for number, future in self._ended():
            try:
                outcome = future.result()
            except (*BREAKDOWNS, KeyboardInterrupt):
                self._release(number)
                raise
            except Exception as error:  # Such as Dask's, for a run that kills every worker.
                self._release(number)
                record(number, failure_of(error))
                continue
            try:
                if outcome is not None:
                    record(number, outcome)
            except Exception:
                del self.running[number]  # A cluster keeps it, in case it was not recorded.
                raise
            self._release(number)

    def wind_down(self, record: Record, *, kill: bool) -> None:
        """Start no further run, and wait for those under way. Only a `Command` can be killed."""
        while self.running:
            # Again and again, since a pool may start a run that it had taken, or gain a worker.
            self._halt(kill)
            with suppress(*BREAKDOWNS):  # A further one should not hide the cause of the stop.
                self.collect(record)

    def _ended(self) -> Iterator[tuple[int, Future[Any]]]:
        wait(self.running.values(), POLL_SECONDS, FIRST_COMPLETED)
        yield from [(number, future) for number, future in self.running.items() if future.done()]

    def _release(self, number: int) -> None:
        del self.running[number]

    def _halt(self, kill: bool) -> None:
        for future in self.running.values():
            future.cancel()
        if kill and isinstance(self.simulate, Command):
            self.simulate.stop()


def as_series(design: dict[str, Any]) -> pd.Series:
    """A design as `simulate` gets it. One dtype for all would turn an integer into a float."""
    all_floats = all(isinstance(value, float) for value in design.values())
    return pd.Series(design, dtype=float if all_floats else object)
