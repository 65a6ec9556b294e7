"""Which simulated responses can be learnt from, judged one by one as they come.

A fit sets outliers aside too, but only later, and only while they are few. A solver that has
begun to diverge on every design must count as failing at once, so that the loop stops.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError

# A response has diverged if it lies beyond the runs and the target by so many times their range.
DIVERGED = 20


class Screen(NamedTuple):
    """The checks on one curve, or on one number, which has no `grid`.

    Attributes:
        low, high: The range of the starting runs and the target; infinite if it is not known.
        fill: The value beyond the ends of a curve that stops early.
        limited: The points at which the target has a limit. By default all have.
    """

    grid: Float[np.ndarray, " k"] | None
    low: float
    high: float
    fill: float | None
    limited: Bool[np.ndarray, " k"] | bool = True

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The response with any harmless gaps closed. One that cannot be used is refused."""
        values = values if self.grid is None else self._closed(self.grid, values)
        beyond = np.maximum(self.low - values, values - self.high)
        if beyond.max() > DIVERGED * (self.high - self.low):
            raise InputError(
                f"The response reaches {values.flat[beyond.argmax()]:g}, where the runs and the "
                f"target span {self.low:.3g} to {self.high:.3g}. It has diverged, or is in other "
                "units."
            )
        return values

    def _closed(
        self, grid: Float[np.ndarray, " k"], curve: Float[np.ndarray, " k"]
    ) -> Float[np.ndarray, " k"]:
        """The curve interpolated over its inner gaps, and filled beyond its ends."""
        given = ~np.isnan(curve)
        x = grid[given]
        spanned = (grid >= x[0]) & (grid <= x[-1])
        if (gaps := spanned & ~given & self.limited).any():
            raise InputError(
                f"The curve leaves out {gaps.sum()} point(s) at which the target has a limit, the "
                f"first at x = {grid[gaps][0]:g}, as a solver does where it did not converge."
            )
        if not spanned.all() and self.fill is None:
            raise InputError(
                f"The curve covers x only from {x[0]:g} to {x[-1]:g}. If it may end early, give "
                "the value beyond its end with --fill (fill= in Python)."
            )
        return np.interp(grid, x, curve[given], left=self.fill, right=self.fill)
