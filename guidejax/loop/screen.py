"""Which simulated curves can be learnt from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from guidejax.loop.execution import Outcome
from guidejax.problem.dataset import Dataset
from guidejax.problem.target import Target

# Of the range of the runs and the target. One curve of -9999 would spoil every later fit.
WILD = 20


class Screen(NamedTuple):
    grid: Float[np.ndarray, " k"]
    low: float
    high: float
    fill: float | None

    @classmethod
    def of(cls, data: Dataset, target: Target, fill: float | None) -> "Screen":
        seen = [data.responses.min(), data.responses.max(), *target.curve, fill or target.curve[0]]
        return cls(data.grid, min(seen), max(seen), fill)

    def __call__(self, curve: Float[np.ndarray, " k"]) -> Outcome:
        if (missing := np.isnan(curve)).any() and self.fill is None:
            return Outcome(
                None,
                f"The curve covers x only from {self.grid[~missing][0]:g} to "
                f"{self.grid[~missing][-1]:g}. If it may end early, give the value beyond its end "
                "with --fill (fill= in Python).",
            )
        curve = np.nan_to_num(curve, nan=self.fill or 0)
        beyond = np.maximum(self.low - curve, curve - self.high)
        if beyond.max() > WILD * (self.high - self.low):
            return Outcome(
                None,
                f"The curve reaches {curve[beyond.argmax()]:g}, where the runs and the target span "
                f"{self.low:.3g} to {self.high:.3g}. It has diverged, or is in other units.",
            )
        return Outcome(curve)
