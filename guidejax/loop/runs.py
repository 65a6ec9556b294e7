"""A design that was handed out, and the run that came of it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.loop.execution import Outcome
from guidejax.problem.responses import Layout


class Request(NamedTuple):
    """A design that was handed out to be run. The fields are keys in the journal.

    Attributes:
        round: Counts the searches. The designs of one round were chosen by one model.
        design: The value of each parameter and condition.
        claimed: The probability that it meets the target, by the model that chose it. There is
            none for a design that fills the space, or for the rerun of a known one.
    """

    number: int
    round: int
    design: dict[str, Any]
    claimed: float | None


class Run(NamedTuple):
    """A request, and the responses that can be learnt from."""

    request: Request
    outcome: Outcome

    @property
    def failed(self) -> bool:
        """Whether it gave no response at all. A run that only misses the target has not failed."""
        return not self.outcome.responses


def response_values(runs: Sequence[Run], layout: Layout) -> Float[np.ndarray, "n size"]:
    """Each run's responses side by side, with NaN for those that it lacks."""
    values, slices = np.full((len(runs), layout.size), np.nan), layout.slices
    for row, run in zip(values, runs, strict=True):
        for name in slices.keys() & run.outcome.responses.keys():
            row[slices[name]] = run.outcome.responses[name]
    return values
