"""The wanted curve and its tolerance, and the band that they make on a model's grid."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.arrays import as_floats, as_grid, interpolate
from guidejax.problem.band import Band, Between, Limits
from guidejax.problem.curves import ON_GRID
from guidejax.problem.off_grid import with_off_grid

SLIVER = 0.025  # Of the grid. A whole target on less than this is likely in other units.
# So is one of over `FEW_POINTS` that meets at most two of the grid's, and ends this near to 0.
NEAR_ZERO, FEW_POINTS = 0.25, 4
# A grid that was rounded for a file is off by `ON_GRID` of a step, or else in its sixth digit, but
# by no more than a tenth of a step.
SIXTH_DIGIT, MAX_SLACK = 1e-5, 0.1
FEW_STRETCHES = 6  # A band of no more steps than this is described by them.

Stretch = tuple[float, float, float, float]


class Target:
    """A band that a curve must stay inside.

    Args:
        curve: The wanted values.
        tolerance: A number, a share of the curve's largest magnitude such as `"10%"`, or one value
            a point, where `inf` frees the point. With `None` the curve is kept but cannot be used.
        grid: Where the values lie. Without it, they are taken to be on the model's grid.
    """

    curve: Float[np.ndarray, " m"]
    grid: Float[np.ndarray, " m"] | None
    _band: Band | None
    _stretches: tuple[Stretch, ...] = ()
    _reordered = False
    _share: str | None = None  # The tolerance as it was asked, if that was a share of the peak.

    def __init__(self, curve: Any, tolerance: Any, grid: Any = None):
        curve = _as_curve(curve, "The target curve")
        width = None if tolerance is None else _as_tolerance(tolerance, curve)
        self._set(curve, None if width is None else Band(curve - width, curve + width), grid)
        if isinstance(tolerance, str) and tolerance.strip().endswith("%"):
            self._share = tolerance.strip()

    @classmethod
    def between(cls, lower: Any, upper: Any, grid: Any = None) -> Target:
        """A band by its edges. Either may be one number, infinite or `None`."""
        lower = as_floats(-np.inf if lower is None else lower, "The lower edge", infinite=True)
        upper = as_floats(np.inf if upper is None else upper, "The upper edge", infinite=True)
        shapes = {edge.shape for edge in (lower, upper) if edge.ndim} or {np.shape(grid)}
        if len(shapes) > 1:
            raise InputError(f"The edges have different shapes, {lower.shape} and {upper.shape}.")
        shape = shapes.pop()
        band = Band(*(np.broadcast_to(edge, shape).copy() for edge in (lower, upper)))
        target = cls.__new__(cls)
        target._set(_as_curve(_centre(band), "The band"), band, grid)
        return target

    @classmethod
    def bands(cls, stretches: Iterable[tuple[float | None, ...]]) -> Target:
        """A band by stretches `(from, to, at least, at most)`, with `None` for no bound."""
        rows = [tuple(row) if np.iterable(row) else () for row in stretches]
        if not rows or any(len(row) != 4 for row in rows):
            raise InputError("Give a list of stretches, each (from, to, at least, at most).")
        unbounded = (-np.inf, np.inf) * 2
        filled = [[b if x is None else x for x, b in zip(r, unbounded, strict=True)] for r in rows]
        table = as_floats(filled, "The stretches", infinite=True)
        if (backward := table[:, 0] > table[:, 1]).any():
            raise InputError(f"The stretch {rows[backward.argmax()]} ends before it starts.")
        ends = np.unique(table[:, :2])
        band = _band_of(table, ends)
        target = cls.__new__(cls)
        target._set(_centre(band), band, None)
        target.grid, target._stretches = ends, tuple(map(tuple, table.tolist()))
        return target

    def _set(self, curve: np.ndarray, band: Band | None, grid: Any) -> None:
        """Sort everything by the grid, and refuse a band that nothing or anything would meet."""
        order = np.arange(len(curve))
        if grid is not None:
            grid, order = as_grid(grid, len(curve), "the target")
        if band is not None:
            band = Band(band.lower[order], band.upper[order])
            crossed = (band.lower > band.upper) | (band.lower == np.inf) | (band.upper == -np.inf)
            if crossed.any():
                at = crossed.argmax()
                raise InputError(
                    f"The band is empty at point {at}: its lower edge, {band.lower[at]:g}, "
                    f"is not below its upper edge, {band.upper[at]:g}."
                )
            if not band.binding.any():
                raise InputError("The target leaves every point free, so it asks for nothing.")
            if (band.lower == band.upper)[band.binding].all():
                raise InputError("The band has no width. Give a tolerance above 0.")
        self.curve, self.grid, self._band = curve[order], grid, band
        self._reordered = bool((np.diff(order) < 0).any())

    @property
    def band(self) -> Band:
        """The edges, on the target's own grid."""
        if self._band is None:
            raise InputError("The target has no tolerance. Give one, such as --tolerance 10%.")
        return self._band

    @property
    def lower(self) -> Float[np.ndarray, " m"]:
        return self.band.lower

    @property
    def upper(self) -> Float[np.ndarray, " m"]:
        return self.band.upper

    @property
    def tolerance(self) -> Float[np.ndarray, " m"]:
        """Half the band's width."""
        return (self.upper - self.lower) / 2

    def crop(self, start: float | None = None, stop: float | None = None) -> Target:
        """Keep only what the target asks from `start` to `stop`."""
        start, stop = -np.inf if start is None else start, np.inf if stop is None else stop
        if self.grid is None:
            raise InputError("A target without a grid cannot be cropped.")
        first, last = max(start, self.grid[0]), min(stop, self.grid[-1])
        cut = [(max(a, start), min(b, stop), *edges) for a, b, *edges in self._stretches]
        kept = [stretch for stretch in cut if stretch[0] <= stretch[1]]
        if not first <= last or (cut and not kept):
            raise InputError(
                f"Nothing of the target, which spans {self.grid[0]:g} to {self.grid[-1]:g}, "
                f"lies from {start:g} to {stop:g}. Are the units the same?"
            )
        if kept:
            return Target.bands(kept)
        grid = np.unique([first, *self.grid[(self.grid > first) & (self.grid < last)], last])
        curve, lower, upper = interpolate(grid, self.grid, np.stack([self.curve, *self.band]))
        cropped = copy.copy(self)
        cropped._set(curve, Band(lower, upper), grid)
        return cropped

    def on(self, grid: Float[np.ndarray, " k"]) -> Band:
        """The band at the points of a rising grid, to be shown. `limits` has all that is asked."""
        return Band(*(edge[: len(grid)] for edge in self.limits(grid).band))

    def limits(self, grid: Float[np.ndarray, " k"]) -> Limits:
        """What is asked of curves on a rising grid. What the grid cannot hold is an error."""
        if self.grid is None:
            if len(self.curve) != len(grid):
                raise InputError(
                    f"The target has {len(self.curve)} points and the model's curves have "
                    f"{len(grid)}. Give the target its grid."
                )
            return Limits(self.band, Between(np.zeros(0, int), np.zeros(0)))
        slack = _slack(grid)
        self._check_span(grid, slack)
        if self._stretches:
            band = _band_of(np.array(self._stretches), grid, slack)
        else:
            within = (grid >= self.grid[0] - slack) & (grid <= self.grid[-1] + slack)
            lower, upper = interpolate(grid, self.grid, np.stack(self.band))
            band = Band(np.where(within, lower, -np.inf), np.where(within, upper, np.inf))
        self._check_units(grid, band)
        return with_off_grid(grid, band, self.grid, self.band, self.curve, slack)

    def contains(self, curves: Any, grid: Any = None) -> Bool[np.ndarray, "*n"]:
        """Which curves, on `grid` or else on the target's own, meet it. NaN never does."""
        curves = np.atleast_1d(np.asarray(curves, float))
        if grid is not None:
            grid, order = as_grid(grid, curves.shape[-1], "the curves")
            return self.limits(grid).contains(curves[..., order])
        if self._stretches or self._reordered or curves.shape[-1] != len(self.curve):
            raise InputError("The curves may not be on the target's own, rising grid. Give theirs.")
        return self.band.contains(curves)

    def _spans(self) -> list[tuple[float, float]]:
        """The separate stretches of the grid on which something is asked."""
        if self._stretches:
            return [(a, b) for a, b, *edges in self._stretches if Band(*edges).binding]
        grid = np.asarray(self.grid)
        spans: list[tuple[float, float]] = []
        for bounded in np.isfinite(self.band):
            changes = np.flatnonzero(np.diff(bounded, prepend=False, append=False))
            spans += zip(grid[changes[::2]], grid[changes[1::2] - 1], strict=True)
        return spans

    def _check_span(self, grid: np.ndarray, slack: float) -> None:
        ends = np.ravel(self._spans())
        ends = ends[np.isfinite(ends)]
        if ((ends < grid[0] - slack) | (ends > grid[-1] + slack)).any():
            raise InputError(
                f"The target asks for values from x = {ends.min():g} to {ends.max():g}, but the "
                f"model's curves run from {grid[0]:g} to {grid[-1]:g}. Check the units of x, or "
                "drop the rest with --crop (target.crop in Python)."
            )

    def _check_units(self, grid: np.ndarray, band: Band) -> None:
        """Refuse a whole target that lands on a sliver of the grid, as it does in other units."""
        places = np.asarray(self.grid)
        held, reach = band.binding.sum(), abs(places).max() / (abs(grid).max() or 1)
        is_dense = not self._stretches and self.band.binding.sum() > FEW_POINTS
        is_squeezed = is_dense and held <= 2 and reach < NEAR_ZERO
        is_sliver = (is_dense or not held) and max(reach, held / len(grid)) < SLIVER
        if (is_squeezed or is_sliver) and len(grid) > 2:
            raise InputError(
                f"The target's stretch from x = {places[0]:g} to {places[-1]:g} covers {held} "
                f"of the model's {len(grid)} points, which run from {grid[0]:g} to "
                f"{grid[-1]:g}. Check the units of x."
            )

    def describe(self) -> str:
        """What is asked, in the terms in which it was asked."""
        if self._stretches:
            return "; ".join(_in_words(*stretch) for stretch in self._stretches)
        if self._band is None:
            return f"a curve of {len(self.curve)} points, with no tolerance"
        asked, (lower, upper) = self.band.binding, self.band
        x = (np.arange(len(asked)) if self.grid is None else self.grid)[asked]
        span = f"from x = {x[0]:g} to {x[-1]:g}"
        if free := np.ptp(np.flatnonzero(asked)) + 1 - len(x):
            span += f", but for {free} free point{'s' * int(free > 1)}"
        if self._share:
            return (
                f"a curve, to within {self._share} of its peak (±{self.tolerance[0]:.4g}), {span}"
            )
        edges = np.stack([lower[asked], upper[asked]])
        changes = np.flatnonzero(np.append(True, (edges[:, 1:] != edges[:, :-1]).any(0)))
        if not free and len(changes) <= min(FEW_STRETCHES, len(x) / 2):
            stops = x[np.append(changes[1:], len(x)) - 1]
            return "; ".join(map(_in_words, x[changes], stops, *edges[:, changes], strict=True))
        widths, kinds = self.tolerance[np.isfinite(self.tolerance)], []
        if len(widths):
            sizes = dict.fromkeys(f"±{width:.4g}" for width in (widths.min(), widths.max()))
            kinds.append(f"within {' to '.join(sizes)} of a curve")
        if len(widths) < len(x):
            kinds.append("on one side of a curve")
        return f"{', and in places '.join(kinds)}, {span}"

    def __repr__(self) -> str:
        span = "" if self.grid is None else f", x from {self.grid[0]:g} to {self.grid[-1]:g}"
        return f"Target({len(self.curve)} points{span})"


def require_target(target: object, reordered: bool) -> Target:
    """Refuse what is no target for these runs. `reordered` says that their grid was sorted."""
    if not isinstance(target, Target):
        raise InputError(f"The target must be a Target, not {type(target).__name__}.")
    if reordered and target.grid is None:
        raise InputError(
            "The runs' grid was sorted to rise, so a target without a grid could be read back "
            "to front. Give the target its grid."
        )
    return target


def _slack(grid: Float[np.ndarray, " k"]) -> float:
    """How far an x may lie from a point of the grid and still be that point."""
    if len(grid) == 1:
        return SIXTH_DIGIT * abs(grid[0])
    step = np.diff(grid).min()
    return np.clip(SIXTH_DIGIT * abs(grid).max(), ON_GRID * step, MAX_SLACK * step)


def _in_words(start: float, stop: float, least: float, most: float) -> str:
    bounds = [f"at least {least:.6g}"] if least > -np.inf else []
    bounds += [f"at most {most:.6g}"] if most < np.inf else []
    if start == stop:
        where = f"at x = {start:g}"
    elif stop == np.inf:
        where = f"from x = {start:g} on" if start > -np.inf else "everywhere"
    else:
        where = f"from x = {start:g} to {stop:g}" if start > -np.inf else f"up to x = {stop:g}"
    return f"{' and '.join(bounds) or 'free'} {where}"


def _as_curve(values: Any, what: str) -> Float[np.ndarray, " m"]:
    curve = as_floats(values, what)
    if curve.ndim != 1 or not curve.size:
        raise InputError(f"{what} must be one row of values, but has shape {curve.shape}.")
    return curve


def _as_tolerance(tolerance: Any, curve: np.ndarray) -> Float[np.ndarray, "#m"]:
    if isinstance(tolerance, str):
        text = tolerance.strip()
        try:
            unit = abs(curve).max() / 100 if text.endswith("%") else 1
            tolerance = float(text.removesuffix("%")) * unit
        except ValueError:
            raise InputError(
                f"The tolerance {text!r} is not a number or a share like 10%."
            ) from None
    width = as_floats(tolerance, "The tolerance", infinite=True)
    if width.shape not in ((), curve.shape):
        raise InputError(f"The tolerance has shape {width.shape}; the curve has {curve.shape}.")
    if (width < 0).any():
        raise InputError(f"The tolerance must not be negative, but is {width.min():g}.")
    return width


def _centre(band: Band) -> Float[np.ndarray, " m"]:
    """Midway between the edges, or on the only one."""
    edges = np.stack(band)
    bounded = np.isfinite(edges)
    return np.where(bounded, edges, 0).sum(0) / np.maximum(bounded.sum(0), 1)


def _band_of(stretches: Float[np.ndarray, "s 4"], grid: np.ndarray, slack: float = 0) -> Band:
    """At each point, the tightest bounds of the stretches that cover it."""
    start, stop, least, most = stretches.T[..., None]
    within = (grid >= start - slack) & (grid <= stop + slack)
    return Band(np.where(within, least, -np.inf).max(0), np.where(within, most, np.inf).min(0))
