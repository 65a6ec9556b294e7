"""What every layout of runs is asked, and what it gives."""

from typing import NamedTuple

from guidejax.readers.curves import Curve
from guidejax.readers.table import Column, Columns, Table


class Choices(NamedTuple):
    """The arguments of `read_dataset` that say which column is what."""

    parameters: Columns | None = None
    response: Columns | None = None
    groups: Column | None = None
    run: Column | None = None
    x: Column | None = None
    y: Column | None = None
    branch: str | None = None

    def chosen(self, table: Table) -> list[int]:
        return [] if self.parameters is None else table.select(self.parameters, "parameters")

    def free(self, table: Table) -> list[int]:
        """The columns that are not yet known to be parameters or groups."""
        taken = {*self.chosen(table), *table.given(groups=self.groups)}
        return [c for c in table.columns if c not in taken and c not in table.on_request]


class Runs(NamedTuple):
    """One response of some runs. Read for another response, a file gives the same rows."""

    table: Table  # One row a run.
    candidates: list[int]  # The columns that may be parameters.
    name: str
    curves: list[Curve]
    known_parameters: list[int] | None = None  # Where the format leaves no doubt.
