"""What every layout of runs is asked, and what it gives."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from guidejax.readers.curves import Curve
from guidejax.readers.table import Column, Columns, Table


class Choices(NamedTuple):
    """The arguments of `read_dataset` that say which column is what."""

    outputs: Sequence[Any] = (None,)  # How each response is asked for. None leaves it open.
    are_named: bool = False  # Whether they were given as `outputs`, which may be numbers.
    parameters: Columns | None = None
    categorical: Columns | None = None
    groups: Column | None = None
    run: Column | None = None
    x: Column | None = None
    branch: str | None = None
    is_wide: bool = False  # Whether `response` was given, which says that each row is a run.

    def chosen(self, table: Table) -> list[int]:
        return table.select(self.parameters, "parameters")

    def free(self, table: Table) -> list[int]:
        """The columns that are not yet known to be parameters or groups."""
        taken = {*self.chosen(table), *table.given(groups=self.groups)}
        return [c for c in table.columns if c not in taken and c not in table.on_request]


class Curves(NamedTuple):
    """One response in each run."""

    runs: list[Curve]
    axes: tuple[str, str] = ("", "")  # The titles of x and y, with their units.


class Runs(NamedTuple):
    table: Table  # One row a run.
    candidates: list[int]  # The columns that may be parameters.
    responses: list[Curves | None]  # For each output. None stands for a column of the table.
    parameters: list[int] | None = None  # Where the format leaves no doubt.
