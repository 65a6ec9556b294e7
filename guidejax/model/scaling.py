"""The scale on which curves are learnt: linear, or logarithmic for those that span decades."""

from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.problem.arrays import namespace

LEAST_SPAN = 300  # From the small values to the large ones, for a logarithm to be worth a trial.
EXTREME_SHARE = 0.05  # Of the values at each end, which the span leaves out.
NOISE_FLOORS = 3  # Where noise changes the sign of values, the scale is linear this far above it.


def compress(curves: Any, knee: float | None) -> Any:
    """asinh(y / knee), which is a logarithm above the knee and still takes 0 and either sign."""
    return curves if knee is None else np.arcsinh(curves / knee)


def expand(values: Any, knee: float | None) -> Any:
    """The inverse of `compress`."""
    if knee is None:
        return values
    with np.errstate(over="ignore"):
        return knee * namespace(values).sinh(values)


def slope(curves: Any, knee: float | None) -> Any:
    """The change in a curve for a small change of 1 on the compressed scale."""
    return np.ones_like(curves) if knee is None else np.hypot(curves, knee)


def suggest_knee(curves: Float[np.ndarray, "n k"]) -> float | None:
    """A knee under the smallest values that mean something, if the values span decades."""
    values = curves[:, np.ptp(curves, axis=0) > 0].ravel()
    values = values[values != 0] * np.sign(values.sum())
    if not len(values):
        return None
    # Curves that swing through zero are small there by chance, and need no logarithm.
    opposite = -values[values < 0]
    knee = (
        NOISE_FLOORS * np.quantile(opposite, 1 - EXTREME_SHARE) if len(opposite) else values.min()
    )
    small, large = np.quantile(np.maximum(values, knee), [EXTREME_SHARE, 1 - EXTREME_SHARE])
    # Rounding makes the knee the same in any units.
    return float(np.float32(knee / large) * large) if large > LEAST_SPAN * small else None
