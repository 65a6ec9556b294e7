"""Put the runs' curves on one grid, and find the runs that failed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from jaxtyping import Float

from guidejax.problem.arrays import MAX_CURVE_POINTS, as_floats
from guidejax.readers.curves import NOISE, Curve
from guidejax.readers.limits import require_within
from guidejax.readers.messages import warn
from guidejax.readers.table import Table

RARE = 0.2  # A flaw in up to this share of runs is their failure; in more, it is the data's form.
MOST = 0.9  # Of a range. A curve or a grid that spans less is short.
USUAL_RESAMPLED_POINTS = 500  # Enough unless a curve has narrow peaks.


def is_rare(flawed: int | np.integer, runs: int | np.integer) -> bool:
    return bool(flawed <= max(1, RARE * runs) and flawed < runs)


def on_one_grid(
    table: Table, curves: Sequence[Curve], grid: Any, fill: float | None
) -> tuple[Float[np.ndarray, " k"], Float[np.ndarray, "n k"]]:
    """The grid, and the curve of each of the table's runs on it. One that is not whole is NaN."""
    if not (points := _usable(table, curves, keep_gaps=fill is not None)):
        raise table.error("no run has a curve.")
    grid = _common_grid(table, [*points.values()], fill) if grid is None else read_grid(table, grid)
    if len(grid) > MAX_CURVE_POINTS:
        raise table.error(f"{len(grid):,} points: the limit is {MAX_CURVE_POINTS:,}. Give --grid.")
    require_within(table.source, len(curves) * len(grid), "cells")
    responses, slack = np.full((len(curves), len(grid)), np.nan), 1e-6 * np.ptp(grid)
    for run, (x, y) in points.items():
        covered = (grid >= x[0] - slack) & (grid <= x[-1] + slack)
        if fill is not None or covered.all():
            responses[run] = np.where(covered, np.interp(grid, x, y), fill or 0)
    if np.isnan(responses).all():
        raise table.error(f"no run has a curve from {grid[0]:g} to {grid[-1]:g}.")
    return grid, responses


def _usable(table: Table, curves: Sequence[Curve], keep_gaps: bool) -> dict[int, Curve]:
    """The known points, by run. A run has failed if it is among few that lack some."""
    known = [np.isfinite(y) for _, y in curves]
    counts, gaps = np.array([(mask.sum(), (~mask).sum()) for mask in known]).T
    if (usable := counts >= np.clip(counts.max(), 1, 2)).any():
        if fewest := gaps[usable].min():  # Points that every run lacks fail none.
            table.notes.append(f"Every run lacks {fewest:,} or more of the points.")
        partial = usable & (gaps > fewest)
        if not keep_gaps and is_rare(partial.sum(), usable.sum()):
            usable &= ~partial
    runs = enumerate(zip(curves, known, strict=True))
    return {run: (x[mask], y[mask]) for run, ((x, y), mask) in runs if usable[run]}


def read_grid(table: Table, grid: Any) -> Float[np.ndarray, " k"]:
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


def _common_grid(table: Table, curves: list[Curve], fill: float | None) -> Float[np.ndarray, " k"]:
    axes = [x for x, _ in curves]
    if all(np.array_equal(x, axes[0]) for x in axes):
        return axes[0]
    ends = np.array([(x[0], x[-1]) for x in axes])
    start, stop = _shared_range(table, ends) if fill is None else (ends.min(), ends.max())
    inside = [x[(x >= start) & (x <= stop)] for x in axes]
    pooled, sizes = np.concatenate([[start, stop], *inside]), list(map(len, inside))
    if len(grid := np.unique(pooled)) > min(max(sizes) + 2, MAX_CURVE_POINTS):
        for most in (USUAL_RESAMPLED_POINTS, MAX_CURVE_POINTS):
            # Points follow the data's own spacing, such as a logarithmic sweep, unless it is even.
            even = np.linspace(start, stop, int(np.clip(np.median(sizes), 2, most)))
            spaced = np.quantile(pooled, np.linspace(0, 1, len(even)))
            is_even = fill is not None or abs(spaced - even).max() < (1 - MOST) * (stop - start)
            grid = even if is_even else np.unique(spaced)
            if len(even) < most or not any(_loses_a_peak(grid, *curve) for curve in curves):
                break
    note = f"The runs' grids differ: resampled to {len(grid)} points from {start:g} to {stop:g}."
    if stop - start < MOST * np.ptp(ends):
        reach = f"Some reach from {ends.min():g} to {ends.max():g}"
        warn(table.notes, f"{note} {reach}; to keep more, use --grid or --fill.")
    else:
        table.notes.append(note)
    return grid


def _shared_range(table: Table, ends: Float[np.ndarray, "n 2"]) -> tuple[float, float]:
    """Where all the curves have values, but for a few that stopped early and so have failed."""
    usual = np.median(ends, axis=0)
    short = np.ptp(np.clip(ends, *usual), axis=1) < MOST * np.ptp(usual)
    starts, stops = (ends[~short] if is_rare(2 * short.sum() - 1, len(ends)) else ends).T
    if stops.min() - starts.max() <= np.ptp(usual) / 2:
        raise table.error(
            f"the curves share little of their range: they start between {starts.min():g} and "
            f"{starts.max():g} and end between {stops.min():g} and {stops.max():g}. Check their "
            "units. Then choose the points with --grid, or give the value beyond a curve's end, "
            "such as 0, with --fill."
        )
    return starts.max(), stops.min()


def _loses_a_peak(grid: np.ndarray, x: np.ndarray, y: np.ndarray) -> bool:
    inside = y[(x >= grid[0]) & (x <= grid[-1])]
    return bool(len(inside) and np.ptp(np.interp(grid, x, y)) < (1 - NOISE) * np.ptp(inside))
