"""Running a batch through the user's simulator. Workers import this, so it stays free of JAX."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from queue import SimpleQueue
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.command import Command
from guidejax.problem.arrays import as_floats, interpolate
from guidejax.readers.curves import read_curve

SLACK = 0.02  # Of a step of the grid: a curve's ends may have been rounded for a file.
MAX_REASON = 1000


class Outcome(NamedTuple):
    """A curve on the grid, with NaN beyond its own ends, or why there is none."""

    curve: Float[np.ndarray, " k"] | None
    failure: str = ""


class Simulator(NamedTuple):
    """The user's function, and the grid that its curves are put on."""

    function: Callable[[pd.Series], Any]
    grid: Float[np.ndarray, " k"]
    reordered: bool

    def attempt(self, design: pd.Series) -> Outcome:
        try:
            return Outcome(self._on_grid(self.function(design)))
        except (Exception, SystemExit) as error:
            return _failure(error)

    def _on_grid(self, answer: Any) -> Float[np.ndarray, " k"]:
        if answer is None:
            raise InputError("The simulator returned None.")
        is_table = isinstance(answer, pd.DataFrame) and answer.shape[1] == 2
        values = np.atleast_2d(as_floats(answer.T if is_table else answer, "The simulated curve"))
        grid = self.grid
        if values.shape == (1, len(grid)) and not self.reordered:
            return values[0]
        if values.ndim != 2 or len(values) != 2 or not values.size:
            bare = "" if self.reordered else f"{len(grid)} values, one for each x of the runs, or "
            raise InputError(f"The simulator must return {bare}(x, y), not shape {values.shape}.")
        x, y = read_curve(values[0], values[1], None, "The simulated curve")
        slack = SLACK * (np.gradient(grid) if len(grid) > 1 else abs(grid) / 1000)
        covered = (grid >= x[0] - slack) & (grid <= x[-1] + slack)
        if not covered.any():
            raise InputError(
                f"The simulated curve runs from x = {x[0]:g} to {x[-1]:g}, and the runs from "
                f"{grid[0]:g} to {grid[-1]:g}. Check the units of x."
            )
        return np.where(covered, interpolate(grid, x, y), np.nan)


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
    pending: dict[Future[Outcome], int] = {}
    ended: SimpleQueue[Future[Outcome]] = SimpleQueue()

    def drop_unstarted() -> None:
        for future in [future for future in pending if future.cancel()]:
            del pending[future]

    try:
        for index, row in enumerate(rows):
            pending[future := executor.submit(simulator.attempt, row)] = index
            future.add_done_callback(ended.put)
        while pending:
            if (future := ended.get()) in pending:
                record(pending.pop(future), _outcome(future))
                if give_up():
                    drop_unstarted()
    finally:
        drop_unstarted()
        if pending and isinstance(simulator.function, Command):
            simulator.function.stop()
        # An interrupt reaches the solvers too, so only a success is believed from here on.
        for future in as_completed(pending):
            if future.exception() is None and future.result().curve is not None:
                record(pending[future], future.result())


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except (BrokenExecutor, CancelledError):
        raise  # The executor is gone, which is no fault of this design.
    except Exception as error:  # Such as Dask's, for a run that kills every worker it is given.
        return _failure(error)


def _failure(error: BaseException) -> Outcome:
    kind = "" if type(error).__module__.startswith("guidejax.") else f"{type(error).__name__}: "
    return Outcome(None, f"{kind}{error}"[:MAX_REASON])
