"""Running a batch, here or on an executor, and stopping it with no finished run lost."""

import secrets
from collections import Counter
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock

import pandas as pd

from guidejax.loop.command import Command
from guidejax.loop.execution import Outcome, Simulator, failure_of
from guidejax.loop.machine import MachineError

POLL = 0.5  # Seconds between two looks at a batch that is being stopped.
PATIENCE = 10  # The looks for which a result may be on its way from a Dask worker that is idle.
# These are no fault of the design that meets them.
BREAKDOWNS = BrokenExecutor, CancelledError, MachineError

# In each worker's process, by the batch's name.
_halted: set[str] = set()
_under_way: Counter[str] = Counter()
_counting = Lock()


def run_batch(
    simulator: Simulator,
    designs: pd.DataFrame,
    executor: Executor | None,
    record: Callable[[int, Outcome], None],
    give_up: Callable[[], bool],
) -> None:
    """Record each row's outcome as it comes. Once `give_up` holds, start no further run."""
    # One dtype for a whole row would turn an integer into a float.
    table = designs if (designs.dtypes == float).all() else designs.astype(object)  # noqa: E721
    rows = [row for _, row in table.iterrows()]
    if executor is None:
        for index, row in enumerate(rows):
            record(index, simulator.attempt(row))
            if give_up():
                break
        return

    def record_success(index: int, outcome: Outcome) -> None:
        """Whatever stopped the batch may have reached the solvers too."""
        if outcome.curve is not None:
            record(index, outcome)

    batch = _Batch(simulator, executor)
    try:
        try:
            for index, row in enumerate(rows):
                batch.submit(index, row)
            batch.collect(record, give_up)
        except MachineError:
            batch.wind_down(record_success, kill=False)  # Other machines may be well.
            raise
    finally:
        batch.wind_down(record_success, kill=True)


class _Batch:
    """The runs that an executor was given, and that are not yet recorded."""

    def __init__(self, simulator: Simulator, executor: Executor):
        self._simulator, self._executor, self._name = simulator, executor, secrets.token_hex(8)
        self._pending: dict[Future[Outcome | None], int] = {}
        self._ended: SimpleQueue[Future[Outcome | None]] = SimpleQueue()
        # Dask's futures never say that they run: cancelling one loses its result and stops nothing.
        # Its workers are told instead, through the client, to which it gives no public way.
        is_dask = type(executor).__module__.startswith("distributed.")
        self._client = executor._client if is_dask else None  # type: ignore[attr-defined]

    def submit(self, index: int, design: pd.Series) -> None:
        future = self._executor.submit(_attempt, self._name, self._simulator, design)
        self._pending[future] = index
        future.add_done_callback(self._ended.put)

    def collect(self, record: Callable[[int, Outcome], None], give_up: Callable[[], bool]) -> None:
        while self._pending:
            if self._take(record) and give_up():
                self._drain(record, kill=False)

    def wind_down(self, record: Callable[[int, Outcome], None], *, kill: bool) -> None:
        """For a batch that has met an error, which a further breakdown should not hide."""
        while self._pending:
            with suppress(*BREAKDOWNS):
                self._drain(record, kill=kill)

    def _drain(self, record: Callable[[int, Outcome], None], *, kill: bool) -> None:
        """Start no further run, and wait for those under way. Only a `Command` can be killed."""
        function = self._simulator.function
        command = function if kill and isinstance(function, Command) else None
        idle = 0
        while self._pending:
            # Again and again, since a pool may start a run that it had taken, or gain a worker.
            if self._client is None or idle >= PATIENCE:
                self._pending = {f: i for f, i in self._pending.items() if not f.cancel()}
                if command is not None:
                    command.stop()
            else:
                idle = 0 if self._halt_workers(command) else idle + 1
            while self._pending and self._take(record):
                pass

    def _halt_workers(self, command: Command | None) -> bool:
        """Whether any of Dask's workers still has a run under way."""
        assert self._client is not None
        with suppress(Exception):  # The cluster is gone, and its runs with it.
            return any(self._client.run(_halt, self._name, command, on_error="ignore").values())
        return False

    def _take(self, record: Callable[[int, Outcome], None]) -> bool:
        """Record the next run to end, or say that none did for now."""
        try:
            future = self._ended.get(timeout=POLL)
        except Empty:
            # An interrupt may have come between a future's leaving the queue and its record.
            done = [future for future in self._pending if future.done()]
            if not done:
                return False
            future = done[0]
        index = self._pending.pop(future, None)
        if index is not None and (outcome := _outcome(future)) is not None:
            record(index, outcome)
        return True


def _attempt(batch: str, simulator: Simulator, design: pd.Series) -> Outcome | None:
    """On a worker: the run's outcome, or None if the batch was halted before it began."""
    with _counting:
        if batch in _halted:
            return None
        _under_way[batch] += 1
    try:
        return simulator.attempt(design)
    finally:
        with _counting:
            _under_way[batch] -= 1


def _halt(batch: str, command: Command | None) -> int:
    """On a worker: begin no more of the batch, kill the command's runs, and count those left."""
    with _counting:
        _halted.add(batch)
    if command is not None:
        command.stop()
    return _under_way[batch]


def _outcome(future: Future[Outcome | None]) -> Outcome | None:
    try:
        return future.result()
    except BREAKDOWNS:
        raise
    except Exception as error:  # Such as Dask's, for a run that kills every worker it is given.
        return failure_of(error)
