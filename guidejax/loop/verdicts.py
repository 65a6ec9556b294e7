"""What the runs themselves show: which meet the spec, and which designs that confirms."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from guidejax.loop.job import Job
from guidejax.problem.checklist import Checklist


class Verdicts(NamedTuple):
    """For each run, its margin on each requirement, and its objectives.

    They are NaN for a run that `lacks` a response of which the spec speaks.
    """

    margins: Float[np.ndarray, "n requirements"]
    objectives: Float[np.ndarray, "n objectives"]
    lacks: Bool[np.ndarray, " n"]

    @classmethod
    def of(
        cls,
        checklist: Checklist,
        vectors: Float[np.ndarray, "n d"],
        values: Float[np.ndarray, "n size"],
    ) -> Verdicts:
        layout = checklist.layout
        # A measure such as the place of a peak gives a number even for a curve of NaN.
        lacks = np.isnan(values[:, checklist.needed]).any(1) | ~layout.has(values).any(1)
        found = checklist.margins(vectors, values), checklist.objective_values(vectors, values)
        margins, objectives = (np.where(lacks[:, None], np.nan, table) for table in found)
        return cls(margins, objectives, lacks)

    @property
    def met(self) -> Bool[np.ndarray, " n"]:
        return self.miss == 0

    @property
    def worst(self) -> Int[np.ndarray, " n"]:
        """Each run's most missed requirement, measured against the spread among the runs."""
        return self.relative_margins.argmin(1)

    @property
    def relative_margins(self) -> Float[np.ndarray, "n requirements"]:
        """In standard deviations among the runs, with −inf for NaN, and at least one column."""
        if not self.margins.shape[1]:
            return np.zeros((len(self.margins), 1))
        margins = np.ma.masked_invalid(self.margins)
        spread = margins.std(0).filled(0) if len(margins) else 1
        return np.where(np.isnan(self.margins), -np.inf, self.margins / np.where(spread, spread, 1))

    @property
    def miss(self) -> Float[np.ndarray, " n"]:
        """By how much each run misses its worst requirement, in that one's units; 0 if by none."""
        margins = np.pad(self.margins, [(0, 0), (0, 1)])  # A spec may have only objectives.
        # Adding zero turns -0.0 into 0.0, which is how a table should show it.
        shortfall = np.maximum(-margins[np.arange(len(margins)), self.worst], 0) + 0.0
        return np.where(self.lacks | np.isnan(self.objectives).any(1), np.nan, shortfall)


def confirming_runs(
    job: Job, vectors: Float[np.ndarray, "n d"], met: Bool[np.ndarray, " n"]
) -> Int[np.ndarray, "designs conditions"]:
    """For each design that met the spec at every combination of conditions, the rows that did."""
    designs, combination = job.split(vectors)
    rows = np.flatnonzero(met & (combination >= 0))
    distinct, which = np.unique(designs[rows], axis=0, return_inverse=True)
    table = np.full((len(distinct), job.runs_a_design), -1)
    table[which, combination[rows]] = rows
    return table[(table >= 0).all(1)]
