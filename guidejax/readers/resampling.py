"""Put the runs' curves on one grid, and find the runs that failed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.problem.arrays import MAX_CURVE_POINTS, as_floats
from guidejax.readers.curves import Curve
from guidejax.readers.limits import require_within
from guidejax.readers.messages import warn
from guidejax.readers.table import Table

RARE = 0.2  # A flaw in up to this share of runs is their failure; in more, it is the data's form.
MAY_STOP_EARLY = 0.1  # This share of the runs may count as failed, so as not to crop the rest.
FULL_RANGE = 0.9  # A curve or a grid that spans a smaller share of the usual range is short.
USUAL_POINTS = 500  # To resample to. They are enough unless a curve has narrow peaks.
PEAK_KEPT = 0.95  # Of a curve's height. If resampling leaves less, more points are taken.
NEARLY_EVEN = 0.1  # Points within this share of the range of an even grid count as even.
ROUNDING = 1e-6  # A curve that falls short of the grid by this share of its range still spans it.

Grid = Float[np.ndarray, " k"]


def is_rare(flawed: int | np.integer, runs: int | np.integer) -> bool:
    return bool(flawed <= max(1, RARE * runs) and flawed < runs)


def on_one_grid(
    table: Table, curves: Sequence[Curve], grid: Any, fill: float | None
) -> tuple[Grid, Float[np.ndarray, "n k"]]:
    """The grid, and the curve of each of the table's runs on it. One that is not whole is NaN."""
    if not (usable := _usable(table, curves, keep_gaps=fill is not None)):
        raise table.error("no run has a curve.")
    grid = _common_grid(table, [*usable.values()], fill) if grid is None else read_grid(table, grid)
    if len(grid) > MAX_CURVE_POINTS:
        raise table.error(
            f"the curves have {len(grid):,} points, and the limit is {MAX_CURVE_POINTS:,}. Choose "
            "fewer with --grid."
        )
    require_within(table.source, len(curves) * len(grid), "cells")
    values, slack = np.full((len(curves), len(grid)), np.nan), ROUNDING * np.ptp(grid)
    for run, (x, y) in usable.items():
        if fill is not None:
            covered = (grid >= x[0] - slack) & (grid <= x[-1] + slack)
            values[run] = np.where(covered, np.interp(grid, x, y), fill)
        elif grid[0] >= x[0] - slack and grid[-1] <= x[-1] + slack:
            values[run] = np.interp(grid, x, y)
    if np.isnan(values).all():
        raise table.error(f"no run has a curve from {grid[0]:g} to {grid[-1]:g}.")
    return grid, values


def _usable(table: Table, curves: Sequence[Curve], keep_gaps: bool) -> dict[int, Curve]:
    """The known points, by run. A run has failed if it is among the few that lack some."""
    known = [np.isfinite(y) for _, y in curves]
    counts = np.array([np.count_nonzero(points) for points in known])
    gaps = np.array(list(map(len, known))) - counts
    is_usable = counts >= (2 if counts.max() > 1 else 1)
    if is_usable.any():
        if fewest := gaps[is_usable].min():  # Points that every run lacks fail none.
            table.notes.append(f"Every run lacks {fewest:,} or more of the points.")
        is_partial = is_usable & (gaps > fewest)
        if not keep_gaps and is_rare(is_partial.sum(), is_usable.sum()):
            is_usable &= ~is_partial
    runs = enumerate(zip(curves, known, strict=True))
    return {run: (x[points], y[points]) for run, ((x, y), points) in runs if is_usable[run]}


def read_grid(table: Table, grid: Any) -> Grid:
    """The points that a user gave, as numbers or as `first:last:points`."""
    if not isinstance(grid, str):
        return np.unique(as_floats(grid, "The grid"))
    with suppress(ValueError):
        first, last, count = grid.split(":")
        if 2 <= int(count) <= MAX_CURVE_POINTS:
            return read_grid(table, np.linspace(float(first), float(last), int(count)))
    raise table.error(
        f"give --grid as first:last:points, such as 0:4:100, with at most {MAX_CURVE_POINTS:,} "
        f"points, not {grid!r}."
    )


def _common_grid(table: Table, curves: list[Curve], fill: float | None) -> Grid:
    """The runs' own grid if they have the same, and else one over the range that they share."""
    grids = [x for x, _ in curves]
    if all(np.array_equal(x, grids[0]) for x in grids):
        return grids[0]
    ends = np.array([(x[0], x[-1]) for x in grids])
    start, stop = _shared_range(table, ends) if fill is None else (ends.min(), ends.max())
    grid = _grid_between(start, stop, curves, must_be_even=fill is not None)
    note = f"The runs' grids differ: resampled to {len(grid)} points from {start:g} to {stop:g}."
    if stop - start < FULL_RANGE * np.ptp(ends):
        reach = f"Some reach from {ends.min():g} to {ends.max():g}"
        warn(table.notes, f"{note} {reach}; to keep more, use --grid or --fill.")
    else:
        table.notes.append(note)
    return grid


def _shared_range(table: Table, ends: Float[np.ndarray, "n 2"]) -> tuple[float, float]:
    """Where all the curves have values, but for a few that stopped early and so have failed."""
    usual = np.median(ends, axis=0)
    is_short = np.ptp(np.clip(ends, *usual), axis=1) < FULL_RANGE * np.ptp(usual)
    allowed = max(1, int(MAY_STOP_EARLY * len(ends) + 0.5))
    starts, stops = (ends[~is_short] if is_short.sum() <= allowed else ends).T
    if stops.min() - starts.max() <= np.ptp(usual) / 2:
        raise table.error(
            f"the curves share little of their range: they start between {starts.min():g} and "
            f"{starts.max():g} and end between {stops.min():g} and {stops.max():g}. Check their "
            "units. Then choose the points with --grid, or give the value beyond a curve's end, "
            "such as 0, with --fill."
        )
    return starts.max(), stops.min()


def _grid_between(start: float, stop: float, curves: list[Curve], must_be_even: bool) -> Grid:
    """About as many points as a run has, spaced as the runs' are, as in a logarithmic sweep."""
    inside = [x[(x >= start) & (x <= stop)] for x, _ in curves]
    pooled, sizes = np.concatenate([[start, stop], *inside]), list(map(len, inside))
    if len(grid := np.unique(pooled)) <= min(max(sizes) + 2, MAX_CURVE_POINTS):
        return grid  # The runs have the same points, and differ only in how many of them.
    for most in (USUAL_POINTS, MAX_CURVE_POINTS):
        count = int(np.clip(np.median(sizes), 2, most))
        even, spaced = (
            np.linspace(start, stop, count),
            np.quantile(pooled, np.linspace(0, 1, count)),
        )
        is_even = must_be_even or abs(spaced - even).max() < NEARLY_EVEN * (stop - start)
        grid = even if is_even else np.unique(spaced)
        if count < most or not any(_loses_a_peak(grid, *curve) for curve in curves):
            break
    return grid


def _loses_a_peak(grid: Grid, x: np.ndarray, y: np.ndarray) -> bool:
    inside = y[(x >= grid[0]) & (x <= grid[-1])]
    return bool(len(inside) and np.ptp(np.interp(grid, x, y)) < PEAK_KEPT * np.ptp(inside))
