"""One run of the user's simulator. Workers import this, so it stays free of JAX."""

import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.loop.command import Command
from guidejax.loop.gaps import given_points
from guidejax.loop.machine import EXHAUSTED, MachineError, blames_machine, require_room
from guidejax.problem.arrays import as_floats, interpolate
from guidejax.readers.curves import read_curve

SLACK = 0.02  # Of a step of the grid: a curve's ends may have been rounded for a file.
MAX_REASON = 1000


class Outcome(NamedTuple):
    """A curve on the grid, with NaN where the simulator gave nothing, or why there is none."""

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
        except MachineError:
            raise
        except (Exception, SystemExit) as error:
            # A function may have started a solver that does not say why it could not write.
            if not isinstance(self.function, Command):
                require_room(".")
                require_room(tempfile.gettempdir())
            return failure_of(error)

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
        if not ((grid >= x[0] - slack) & (grid <= x[-1] + slack)).any():
            raise InputError(
                f"The simulated curve runs from x = {x[0]:g} to {x[-1]:g}, and the runs from "
                f"{grid[0]:g} to {grid[-1]:g}. Check the units of x."
            )
        if not (given := given_points(grid, x, slack)).any():
            raise InputError("The simulated curve leaves out every x of the runs.")
        return np.where(given, interpolate(grid, x, y), np.nan)


def failure_of(error: BaseException) -> Outcome:
    """A failed run, unless the machine is to blame."""
    kind = "" if type(error).__module__.startswith("guidejax.") else f"{type(error).__name__}: "
    reason = f"{kind}{error}"
    if blames_machine(reason) or getattr(error, "errno", None) in EXHAUSTED:
        raise MachineError(reason[:MAX_REASON]) from error
    return Outcome(None, reason[:MAX_REASON])
