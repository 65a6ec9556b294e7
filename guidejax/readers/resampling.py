"""Put the runs' curves on one grid, and find the runs that failed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.errors import InputError
from guidejax.problem.arrays import MAX_CURVE_POINTS, as_floats
from guidejax.readers.curves import NOISE, Curve
from guidejax.readers.limits import require_within
from guidejax.readers.messages import option, warn

RARE = 0.2  # A flaw in up to this share of runs is their failure; in more, it is the data's form.
USUAL_RESAMPLED_POINTS = 500  # Enough unless a curve has narrow peaks.


def is_rare(flawed: int | np.integer, runs: int | np.integer) -> bool:
    return bool(flawed <= max(1, RARE * runs) and flawed < runs)


def on_one_grid(
    source: str, curves: Sequence[Curve], grid: Any, fill: float | None, notes: list[str]
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, "n k"]]:
    """The grid and the curves on it. A failed run's curve holds NaN."""
    present = [np.isfinite(y) for _, y in curves]
    if not any(mask.any() for mask in present):
        raise InputError(f"{source}: no run has a curve.")
    shared = next(x for x, _ in curves if len(x))
    if all(x is shared for x, _ in curves):  # Columns that are empty in every run fail none.
        used = np.any(present, axis=0)
        if not used.all():
            notes.append(f"Left out {(~used).sum():,} point(s) at which no run has a value.")
            shared = shared[used]
            curves, present = [(shared, y[used]) for _, y in curves], [m[used] for m in present]
    counts = np.array([mask.sum() for mask in present])
    partial = (counts > 0) & (counts < [len(mask) for mask in present])
    good = counts >= min(2, counts.max())
    if fill is None and is_rare(partial.sum(), (counts > 0).sum()):
        good &= ~partial
    points = {
        run: curves[run]
        if not partial[run]
        else (curves[run][0][present[run]], curves[run][1][present[run]])
        for run in np.flatnonzero(good).tolist()
    }
    if not points:
        raise InputError(f"{source}: no run has a whole curve.")
    grid = (
        _common_grid(source, list(points.values()), fill, notes) if grid is None else _as_grid(grid)
    )
    require_within(source, len(curves) * len(grid), "cells")
    responses = np.full((len(curves), len(grid)), np.nan)
    slack = 1e-6 * np.ptp(grid)
    for run, (x, y) in points.items():
        covered = (grid >= x[0] - slack) & (grid <= x[-1] + slack)
        responses[run] = np.where(covered, np.interp(grid, x, y), np.nan if fill is None else fill)
    if np.isnan(responses).any(1).all():
        raise InputError(f"{source}: no run has a curve from {grid[0]:g} to {grid[-1]:g}.")
    return grid, responses


def _as_grid(grid: Any) -> Float[np.ndarray, " k"]:
    if not isinstance(grid, str):
        return np.unique(as_floats(grid, "The grid"))
    try:
        first, last, count = grid.split(":")
        if 2 <= int(count) <= MAX_CURVE_POINTS:
            return np.unique(as_floats(np.linspace(float(first), float(last), int(count)), "grid"))
    except ValueError:
        pass
    raise InputError(
        f"{option('grid')} takes first:last:points, such as 0:4:100, with at most "
        f"{MAX_CURVE_POINTS:,} points, not {grid!r}."
    )


def _loses_a_peak(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> bool:
    inside = y[(x >= grid[0]) & (x <= grid[-1])]
    return bool(len(inside) and np.ptp(np.interp(grid, x, y)) < (1 - NOISE) * np.ptp(inside))


def _common_grid(
    source: str, curves: list[Curve], fill: float | None, notes: list[str]
) -> Float[np.ndarray, " k"]:
    axes = [x for x, _ in curves]
    if all(x is axes[0] or np.array_equal(x, axes[0]) for x in axes):
        if len(axes[0]) > MAX_CURVE_POINTS:
            raise InputError(
                f"{source}: the curves have {len(axes[0]):,} points, and the limit is "
                f"{MAX_CURVE_POINTS:,}. Resample them with {option('grid')}."
            )
        return axes[0]
    starts, stops = np.array([(x[0], x[-1]) for x in axes]).T
    start, stop = starts.min(), stops.max()
    usual = np.median(stops) - np.median(starts)
    if fill is None:
        # A few runs that stopped early count as failed, so that they do not crop all the others.
        short = (
            np.minimum(stops, np.median(stops)) - np.maximum(starts, np.median(starts))
            < 0.9 * usual
        )
        whole = ~short if is_rare(2 * short.sum() - 1, len(axes)) else slice(None)
        start, stop = starts[whole].max(), stops[whole].min()
        if stop - start <= usual / 2:
            raise InputError(
                f"{source}: the curves share little of their range: they start between "
                f"{starts.min():g} and {starts.max():g} and end between {stops.min():g} and "
                f"{stops.max():g}. Check their units. Then choose the points with "
                f"{option('grid')}, or give the value beyond a curve's end, such as 0, with "
                f"{option('fill')}."
            )
    inside = [x[(x >= start) & (x <= stop)] for x in axes]
    pooled = np.concatenate([[start, stop], *inside])
    grid, sizes = np.unique(pooled), [len(x) for x in inside]
    if len(grid) > min(max(sizes) + 2, MAX_CURVE_POINTS):
        for most in (USUAL_RESAMPLED_POINTS, MAX_CURVE_POINTS):
            count = int(np.clip(np.median(sizes), 2, most))
            # Points follow the data's own spacing, such as a logarithmic sweep, unless it is even.
            even = np.linspace(start, stop, count)
            spaced = np.quantile(pooled, np.linspace(0, 1, count))
            is_even = fill is not None or abs(spaced - even).max() < 0.1 * (stop - start)
            grid = even if is_even else np.unique(spaced)
            if count < most or not any(_loses_a_peak(grid, *curve) for curve in curves):
                break
    sentence = (
        f"The runs' grids differ: resampled to {len(grid)} points from {start:g} to {stop:g}."
    )
    if stop - start < 0.9 * (stops.max() - starts.min()):
        warn(
            notes,
            f"{sentence} Some reach from {starts.min():g} to {stops.max():g}; to keep more, use "
            f"{option('grid')} or {option('fill')}.",
        )
    else:
        notes.append(sentence)
    return grid
