"""Measures of a curve, which is a straight line between its points. They serve NumPy and JAX."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
lazy from jax.lax import stop_gradient

from guidejax.errors import InputError
from guidejax.problem.arrays import Values, namespace

ON_GRID = 5e-3  # Of a step. An x this near to a point is that point, rounded for a file.
PEAK_WIDTH = 0.05  # Of a curve's range: the top part, whose centre gives a peak's place a slope.


class Curve(NamedTuple):
    """A batch of curves on one grid, which is never traced."""

    x: Float[np.ndarray, " k"]
    y: Float[Values, "*n k"]

    def at(self, place: Float[Values, "*#n"]) -> Float[Values, "*n"]:
        """The value at an x, which keeps to the grid's span."""
        xp = namespace(self.y, place)
        index = xp.interp(place, xp.asarray(self.x), xp.arange(len(self.x), dtype=float))
        return (self.y * xp.maximum(1 - abs(index[..., None] - np.arange(len(self.x))), 0)).sum(-1)

    def between(self, start: float | None, stop: float | None) -> Curve:
        """The part from `start` to `stop`, with a point at each of them."""
        xp, (first, last) = namespace(self.y), ends(self.x, start, stop)
        inside = np.flatnonzero((self.x >= first) & (self.x <= last))
        places = np.unique([first, *self.x[inside], last])
        parts = [self.y[..., inside]]
        if first not in self.x:
            parts.insert(0, self.at(np.float64(first))[..., None])
        if last not in self.x and last > first:
            parts.append(self.at(np.float64(last))[..., None])
        return Curve(places, xp.concatenate(parts, -1))


def ends(x: Float[np.ndarray, " k"], start: float | None, stop: float | None) -> list[float]:
    """Two places on a grid, where `None` is its end. One beyond the grid is an error."""
    steps, found = np.gradient(x) if len(x) > 1 else abs(x), []
    for end in (x[0] if start is None else start, x[-1] if stop is None else stop):
        nearest = abs(x - end).argmin()
        found.append(
            float(x[nearest] if abs(x[nearest] - end) <= ON_GRID * steps[nearest] else end)
        )
        if not x[0] <= found[-1] <= x[-1]:
            raise InputError(
                f"x = {end:g} lies beyond the curve, which runs from {x[0]:g} to {x[-1]:g}. "
                "A slice goes by x, and an end that is left out is the curve's own."
            )
    if found[0] > found[1]:
        raise InputError(f"the slice from {found[0]:g} to {found[1]:g} ends before it starts.")
    return found


def points_for(
    x: Float[np.ndarray, " k"], start: float | None, stop: float | None
) -> Bool[np.ndarray, " k"]:
    """The points on which the part from `start` to `stop` depends."""
    first, last = ends(x, start, stop)
    return (x >= x[x <= first][-1]) & (x <= x[x >= last][0])


def integral(curve: Curve) -> Float[Values, "*n"]:
    """The area under the curve, by the trapezoidal rule."""
    return ((curve.y[..., 1:] + curve.y[..., :-1]) * np.diff(curve.x)).sum(-1) / 2


def mean(curve: Curve) -> Float[Values, "*n"]:
    """The average over x, which does not depend on where the points crowd."""
    return integral(curve) / np.ptp(curve.x) if len(curve.x) > 1 else curve.y[..., 0]


def argmax(curve: Curve) -> Float[Values, "*n"]:
    """The x of the highest point. It moves in steps, so its slope is taken from a smooth twin."""
    xp, (x, y) = namespace(curve.y), curve
    top = y.max(-1, keepdims=True)
    place = xp.where(y < top, x[-1], x).min(-1)
    if xp is np:
        return np.where(np.isnan(top[..., 0]), np.nan, place)
    width = stop_gradient(PEAK_WIDTH * (top - y.min(-1, keepdims=True)) + 1e-30)
    weights = xp.exp((y - stop_gradient(top)) / width)
    smooth = (weights * x).sum(-1) / weights.sum(-1)
    return place + (smooth - stop_gradient(smooth))


# The derived quantities that a requirement may name. Each takes a batch of curves to numbers.
MEASURES: dict[str, Callable[[Curve], Values]] = {
    "max": lambda curve: curve.y.max(-1),
    "min": lambda curve: curve.y.min(-1),
    "mean": mean,
    "ptp": lambda curve: curve.y.max(-1) - curve.y.min(-1),
    "integral": integral,
    "argmax": argmax,
    "argmin": lambda curve: argmax(Curve(curve.x, -curve.y)),
}
