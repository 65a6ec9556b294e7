"""Telling the points that a solver left out from the long steps of its own grid.

A sweep that drops unconverged points leaves holes in an otherwise orderly x. A coarser sweep, one
with a coarser stretch, and an adaptive mesh have long steps too, but in other patterns.
"""

from itertools import groupby

import numpy as np
from jaxtyping import Bool, Float, Int

# How far, in steps, x may have moved when it was written to a file: with few digits, and with many.
COARSE_ROUNDING, FINE_ROUNDING = 0.15, 0.02
DELIBERATE_STEPS = 3  # So many equal steps in a row were meant.
UNREFINED_SHARE = 0.4  # A bisected mesh keeps longer steps over at least this share of its span.
SKIP_RATIO = 1.75  # In a graded sweep, a step this many times both its neighbours skipped a point.
FEWEST_TO_JUDGE = 8  # Fewer steps may look even, or graded, by chance.
LEAP_RATIO = 4  # On any mesh, an inner step this many times every other has skipped some.

Points = Float[np.ndarray, " m"]
StepFlags = Bool[np.ndarray, " m-1"]


def given_points(
    grid: Float[np.ndarray, " k"], x: Points, reach: Float[np.ndarray, " k"]
) -> Bool[np.ndarray, " k"]:
    """Which points of the grid a curve has, or may be interpolated to. Both rise.

    Args:
        reach: How near to a point of the grid an x must lie to be that point.
    """
    nearest = _nearest(x, grid)
    hit = abs(x[nearest] - grid) <= reach
    within = (grid > x[0]) & (grid < x[-1])
    if (between := within & ~hit).any():
        step = np.searchsorted(x, grid[between]) - 1
        within[between] = ~_holes(grid, x, reach)[step]
    return hit | within


def _holes(grid: Float[np.ndarray, " k"], x: Points, reach: Float[np.ndarray, " k"]) -> StepFlags:
    """Which of the steps of x pass over points that were meant to be there."""
    place = _nearest(grid, x)
    if (abs(grid[place] - x) <= reach[place]).all() and (strides := np.diff(place)).all():
        return _holes_in_the_runs_grid(strides)
    for coordinate in (x, np.log(x)) if x[0] > 0 else (x,):
        if (multiples := _even_sweep(np.diff(coordinate))) is not None:
            return _skips(multiples) & (not _is_bisected(multiples))
    return _outsized(np.diff(x))


def _holes_in_the_runs_grid(strides: Int[np.ndarray, " m-1"]) -> StepFlags:
    """The same where x keeps to the grid, by how many of its points each step advances.

    Such a solver is likely to aim at them all, so fewer long steps are excused.
    """
    # Every second or third point, say, and then the last.
    lengths = strides[:-1] if strides[-1] < strides[0] else strides
    is_coarser = len(lengths) > 1 and lengths.min() > 1 and np.ptp(lengths) <= 1
    # Single lost points often look like a mesh that was halved only once.
    if is_coarser or (strides.max() > 2 and _is_bisected(strides)):
        return np.zeros(len(strides), bool)
    single = strides == 1
    amid_whole_stretches = (np.cumsum(single) > 0) & (np.cumsum(single) < single.sum()) & ~single
    unit = np.gcd.reduce(strides) if len(strides) > 1 else 1
    return amid_whole_stretches | _skips(strides / unit)


def _even_sweep(steps: Points) -> Points | None:
    """The steps as multiples of the shortest, if they are that, and that is the usual one."""
    # The last step may be cut short by the end of the sweep.
    usual = abs(steps / steps[: max(len(steps) - 1, 1)].min() - 1) <= 2 * COARSE_ROUNDING
    ratios = steps / steps[usual].mean()
    multiples = np.maximum(ratios.round(), 1)
    # Rounding in the usual step adds up over a long one, and is seen in the usual steps' spread.
    rounding = min(np.ptp(ratios[usual]) + FINE_ROUNDING, COARSE_ROUNDING) * multiples
    is_whole = (abs(ratios - multiples) <= rounding)[:-1].all()
    commonest = np.unique(multiples, return_counts=True)[1].max()
    is_even = np.median(abs(ratios[usual] - 1)) <= FINE_ROUNDING or usual.sum() >= FEWEST_TO_JUDGE
    return multiples if is_whole and is_even and usual.sum() >= max(commonest, 2) else None


def _skips(multiples: Points) -> StepFlags:
    """The long steps of an even sweep, unless a stretch of them shows that they were meant."""
    long = multiples > 1
    lengths, counts = np.transpose([(length, len(list(run))) for length, run in groupby(multiples)])
    is_meant = counts >= DELIBERATE_STEPS
    # A finer stretch may leave few of the sweep's own steps before it or after it.
    is_meant[[0, -1]] = np.isin(lengths[[0, -1]], lengths[is_meant])
    return long & ~np.repeat(is_meant, counts.astype(int))


def _is_bisected(steps: Points) -> bool:
    """Whether each step is a half, a quarter and so on of the longest, and lies where one would."""
    halvings = np.log2(steps / steps.min())
    multiples = 2 ** halvings.round()
    long = multiples > 1
    return bool(
        (abs(halvings - halvings.round()) <= COARSE_ROUNDING).all()
        and not (np.cumsum(multiples) % multiples).any()
        and long.sum() > 1
        and multiples[long].sum() >= UNREFINED_SHARE * multiples.sum()
    )


def _outsized(steps: Points) -> StepFlags:
    """The inner steps of an uneven mesh that are out of all keeping with the rest."""
    holes = np.zeros(len(steps), bool)
    if len(steps) <= DELIBERATE_STEPS or _is_bisected(steps):
        return holes
    holes[1:-1] = steps[1:-1] > SKIP_RATIO * np.maximum(steps[:-2], steps[2:])
    # A graded sweep, such as a cosine one, turns once at most. An adaptive mesh turns often.
    changes = np.diff(np.log(steps[~holes]))
    turns = np.count_nonzero(np.diff(np.sign(changes[abs(changes) > FINE_ROUNDING])))
    holes &= turns <= 1 and (~holes).sum() >= FEWEST_TO_JUDGE
    holes[1:-1] |= steps[1:-1] > LEAP_RATIO * np.sort(steps)[-2]
    return holes


def _nearest(points: Points, wanted: Float[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    return np.interp(wanted, points, np.arange(len(points))).round().astype(int)
