"""Which simulated curves can be learnt from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError

# Of the range of the runs and the target. One curve of -9999 would spoil every later fit.
WILD = 20


class Screen(NamedTuple):
    """The checks on one curve.

    Attributes:
        low, high: The range of the starting runs and the target; infinite if it is not known.
        fill: The value beyond the ends of a curve that stops early.
        asked: The points at which the target has a limit. By default all have.
    """

    grid: Float[np.ndarray, " k"]
    low: float
    high: float
    fill: float | None
    asked: Bool[np.ndarray, " k"] | bool = True

    def __call__(self, curve: Float[np.ndarray, " k"]) -> Float[np.ndarray, " k"]:
        """The curve with its harmless gaps closed. One that cannot be used is refused."""
        given = ~np.isnan(curve)
        x = self.grid[given]
        spanned = (self.grid >= x[0]) & (self.grid <= x[-1])
        if (gaps := spanned & ~given & self.asked).any():
            raise InputError(
                f"The curve leaves out {gaps.sum()} point(s) at which the target has a limit, the "
                f"first at x = {self.grid[gaps][0]:g}, as a solver does where it did not converge."
            )
        if not spanned.all() and self.fill is None:
            raise InputError(
                f"The curve covers x only from {x[0]:g} to {x[-1]:g}. If it may end early, give "
                "the value beyond its end with --fill (fill= in Python)."
            )
        curve = np.interp(self.grid, x, curve[given], left=self.fill, right=self.fill)
        beyond = np.maximum(self.low - curve, curve - self.high)
        if beyond.max() > WILD * (self.high - self.low):
            raise InputError(
                f"The curve reaches {curve[beyond.argmax()]:g}, where the runs and the target span "
                f"{self.low:.3g} to {self.high:.3g}. It has diverged, or is in other units."
            )
        return curve
