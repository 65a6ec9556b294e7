"""Which simulated curves can be learnt from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.loop.execution import Outcome
from guidejax.problem.dataset import Dataset
from guidejax.problem.target import Target

# Of the range of the runs and the target. One curve of -9999 would spoil every later fit.
WILD = 20


class Screen(NamedTuple):
    """`asked` marks the points at which the target has a limit. By default all do."""

    grid: Float[np.ndarray, " k"]
    low: float
    high: float
    fill: float | None
    asked: Bool[np.ndarray, " k"] | bool = True

    @classmethod
    def of(cls, data: Dataset, target: Target, fill: float | None) -> "Screen":
        seen = [data.responses.min(), data.responses.max(), *target.curve]
        seen += [] if fill is None else [fill]
        return cls(data.grid, min(seen), max(seen), fill, target.limits(data.grid).needed)

    def __call__(self, curve: Float[np.ndarray, " k"]) -> Outcome:
        given = ~np.isnan(curve)
        x = self.grid[given]
        spanned = (self.grid >= x[0]) & (self.grid <= x[-1])
        if (gaps := spanned & ~given & self.asked).any():
            return Outcome(
                None,
                f"The curve leaves out {gaps.sum()} point(s) at which the target has a limit, the "
                f"first at x = {self.grid[gaps][0]:g}, as a solver does where it did not converge.",
            )
        if not spanned.all() and self.fill is None:
            return Outcome(
                None,
                f"The curve covers x only from {x[0]:g} to {x[-1]:g}. If it may end early, give "
                "the value beyond its end with --fill (fill= in Python).",
            )
        curve = np.interp(self.grid, x, curve[given], left=self.fill, right=self.fill)
        beyond = np.maximum(self.low - curve, curve - self.high)
        if beyond.max() > WILD * (self.high - self.low):
            return Outcome(
                None,
                f"The curve reaches {curve[beyond.argmax()]:g}, where the runs and the target span "
                f"{self.low:.3g} to {self.high:.3g}. It has diverged, or is in other units.",
            )
        return Outcome(curve)
