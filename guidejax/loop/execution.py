"""One run of the user's simulator. Workers import this, so it stays free of JAX."""

import tempfile
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from guidejax.errors import InputError
from guidejax.loop.command import Command
from guidejax.loop.machine import EXHAUSTED, MachineError, blames_machine, require_room
from guidejax.problem.arrays import as_floats
from guidejax.problem.responses import UNNAMED

MAX_REASON = 1000  # The characters of a failure's reason that are kept.

Simulate = Callable[[pd.Series], Any]


class Outcome(NamedTuple):
    """What a run gave.

    Attributes:
        responses: By name.
        failure: Why any others are missing.
        axes: By response, the titles that the simulator gave to a curve's x and y.
    """

    responses: dict[str, np.ndarray]
    failure: str = ""
    axes: Mapping[str, tuple[str, str]] = {}

    def mapped(self, change: Callable[[str, Any], np.ndarray]) -> Outcome:
        """Apply `change(name, values)` to each response. One that it refuses is left out."""
        responses, reasons = {}, [self.failure] if self.failure else []
        for name, values in self.responses.items():
            try:
                responses[name] = change(name, values)
            except InputError as error:
                reasons.append(str(error) if name == UNNAMED else f"{name}: {error}")
        return Outcome(responses, " ".join(reasons)[:MAX_REASON], self.axes)


def attempt(simulate: Simulate, design: pd.Series) -> Outcome:
    """Run one design. An error of the simulator's makes a failed run."""
    try:
        return outcome_of(simulate(design))
    except MachineError:
        raise
    except (Exception, SystemExit) as error:
        # A function may have started a solver that does not say why it could not write.
        if not isinstance(simulate, Command):
            require_room(".")
            require_room(tempfile.gettempdir())
        return failure_of(error)


def outcome_of(answer: Any) -> Outcome:
    """What a simulator returned, as arrays: a number, a curve's values, or the rows x and y."""
    named = answer if isinstance(answer, Mapping) else {UNNAMED: answer}
    if not named:
        return Outcome({}, "The simulator returned no responses.")
    given = {str(name): values for name, values in named.items()}
    axes = {name: titles for name, values in given.items() if (titles := _titles(values))}
    return Outcome(given, axes=axes).mapped(_as_array)


def failure_of(error: BaseException) -> Outcome:
    """A failed run, unless the machine is to blame."""
    kind = "" if type(error).__module__.startswith("guidejax.") else f"{type(error).__name__}: "
    reason = f"{kind}{error}"
    if blames_machine(reason) or getattr(error, "errno", None) in EXHAUSTED:
        raise MachineError(reason[:MAX_REASON]) from error
    return Outcome({}, reason[:MAX_REASON])


def _titles(values: Any) -> tuple[str, str] | None:
    """The names of a curve's two columns, if it came as a DataFrame or as two Series."""
    if isinstance(values, pd.DataFrame):
        values = [column for _, column in values.items()]
    match values:
        case [pd.Series(name=str(x)), pd.Series(name=str(y))] if x or y:
            return x, y
    return None


def _as_array(_name: str, values: Any) -> np.ndarray:
    if values is None:
        raise InputError("The simulator returned None.")
    if isinstance(values, InputError):  # A `Command` could not read this one of its responses.
        raise values
    is_table = isinstance(values, pd.DataFrame) and values.shape[1] == 2
    return as_floats(values.T if is_table else values, "The simulated values")
