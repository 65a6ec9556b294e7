"""Runs on a Dask cluster, which keeps them for a restart if this process is killed."""

import secrets
import time
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from threading import Lock
from typing import Any

import pandas as pd

from guidejax.loop.command import Command
from guidejax.loop.execution import Outcome, Simulate, attempt
from guidejax.loop.workers import Workers, as_series

RECOUNT_SECONDS = 2  # A cluster gains and loses workers.
IDLE_POLLS = 25  # For so many polls, a result may still be on its way from a worker that is idle.

# In each worker's process, by the name of the task.
_halted: set[str] = set()
_under_way: dict[str, Simulate] = {}
_bookkeeping = Lock()


def is_dask(executor: Executor | None) -> bool:
    return type(executor).__module__.startswith("distributed.")


class DaskWorkers(Workers):
    """Each run is published on the cluster under its task's name, until it is in the journal.

    Dask's executor has no public way to its client, its options or the futures that it wraps.
    """

    def __init__(self, simulate: Simulate, executor: Any):
        super().__init__(simulate, executor)
        self._client, self._wrap = executor._client, executor._wrap_future
        self._options = executor._kwargs
        self._tasks: dict[int, str] = {}
        self._count, self._counted_at = 1, -float("inf")
        self._idle_polls = 0

    def count(self) -> int:
        if time.monotonic() > self._counted_at + RECOUNT_SECONDS:
            with suppress(Exception):  # If the cluster is gone, the runs will say so.
                self._count = max(sum(self._client.nthreads().values()), 1)
            self._counted_at = time.monotonic()
        return self._count

    def task_name(self) -> str:
        return f"guidejax-{secrets.token_hex(8)}"

    def start(self, number: int, design: dict[str, Any], task: str = "") -> None:
        task = task or self.task_name()
        arguments = task, self.simulate, as_series(design)
        try:
            future = self._client.submit(_attempt, *arguments, key=task, **self._options)
            self._tasks[number], self.running[number] = task, self._wrap(future)
            self._client.publish_dataset(future, name=task)
        except Exception as error:
            raise BrokenExecutor(str(error)) from error

    def take_over(self, number: int, task: str) -> None:
        if (future := self._client.get_dataset(task, default=None)) is not None:
            self._tasks[number], self.running[number] = task, self._wrap(future)

    def discard(self, task: str) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # The cluster is gone, and its runs with it.
                self._client.unpublish_dataset(task)

    def _release(self, number: int) -> None:
        super()._release(number)
        self.discard(self._tasks.pop(number))

    def _halt(self, kill: bool) -> None:
        """Cancelling a task would lose its result and stop nothing, so the workers are told."""
        busy, tasks = False, list(self._tasks.values())
        with suppress(Exception):
            busy = any(self._client.run(_halt, tasks, kill, on_error="ignore").values())
        self._idle_polls = 0 if busy else self._idle_polls + 1
        if self._idle_polls >= IDLE_POLLS:
            super()._halt(kill)


def _attempt(task: str, simulate: Simulate, design: pd.Series) -> Outcome | None:
    """On a worker: the run's outcome, or None if it was halted before it began."""
    with _bookkeeping:
        if task in _halted:
            return None
        _under_way[task] = simulate
    try:
        return attempt(simulate, design)
    finally:
        with _bookkeeping:
            _under_way.pop(task, None)


def _halt(tasks: list[str], kill: bool) -> bool:
    """On a worker: begin none of these tasks, and say whether any is still under way."""
    with _bookkeeping:
        _halted.update(tasks)
        simulators = [_under_way[task] for task in tasks if task in _under_way]
    for simulate in simulators:
        if kill and isinstance(simulate, Command):
            simulate.stop()
    return bool(simulators)
