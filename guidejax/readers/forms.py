"""What each form of a file of runs is asked, and what it gives back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from guidejax.readers.curves import Curve
from guidejax.readers.table import Column, Columns, Table


class RunOptions(NamedTuple):
    """The arguments of `read_dataset` that say which column is what."""

    outputs: Sequence[Any] = (None,)  # From `outputs`, `response` or `y`. None is "the one curve".
    outputs_given: bool = False  # Only then are the responses named, and may they be numbers.
    rows_are_runs: bool = False  # As giving `response` says.
    parameters: Columns | None = None
    categorical: Columns | None = None
    groups: Column | None = None
    run: Column | None = None
    x: Column | None = None
    branch: str | None = None

    def parameter_columns(self, table: Table) -> list[int]:
        return table.select(self.parameters, "parameters")

    def unassigned(self, table: Table) -> list[int]:
        """The columns that are not yet known to be parameters or groups."""
        taken = {*self.parameter_columns(table), *table.given(groups=self.groups)}
        return [c for c in table.columns if c not in taken and c not in table.on_request]


class Curves(NamedTuple):
    """One response's curve in each run."""

    runs: list[Curve]
    axes: tuple[str, str] = ("", "")  # The titles of x and y, with their units.


class Runs(NamedTuple):
    table: Table  # One row a run.
    candidates: list[int]  # The columns that may be parameters.
    responses: list[Curves | None]  # For each output. None stands for a column of the table.
    parameters: list[int] | None = None  # Where the form leaves no doubt.
