"""The requirements that a target states between two points of a model's grid.

A curve is a straight line there, so most of them follow from the bounds on the two points. The
others, such as the corner of a step or a row with a tighter tolerance, become limits of their own.
"""

import numpy as np
from jaxtyping import Bool, Float

from guidejax.errors import InputError
from guidejax.problem.arrays import interpolate
from guidejax.problem.band import Band, Between, Limits

NEGLIGIBLE = 0.005  # Of the band's width. A smooth, dense target adds nothing beyond this.
OPEN_WIDTH = 0.1  # Of the target's range: stands in for the width of a one-sided band.
DENSE_FROM = 20  # Points. A target is dense with more, if they are also twice the grid's.
NOISE = 5  # In median second differences. The noise of a dense, measured target is no requirement.


def with_off_grid(
    grid: Float[np.ndarray, " k"],
    on_grid: Band,
    places: Float[np.ndarray, " m"],
    wanted: Band,
    curve: Float[np.ndarray, " m"],
    slack: float,
) -> Limits:
    """The band on the grid, and what the target adds to it between the grid's points.

    The target's own `curve` and its `wanted` band lie at `places`. One within `slack` of a point
    of the grid is that point.
    """
    width = wanted.upper - wanted.lower
    width = np.where(np.isfinite(width), width, OPEN_WIDTH * np.ptp(curve))
    is_dense = len(curve) > max(2 * int(on_grid.binding.sum()), DENSE_FROM)
    noise = NOISE * np.median(abs(np.diff(curve, 2))) if is_dense else 0
    on_grid = _tightened(grid, on_grid, places, wanted, NEGLIGIBLE * width + noise, slack)
    left = np.searchsorted(grid, places).clip(1, max(len(grid) - 1, 1)) - 1
    inside = (places > grid[left] + slack) & (places < grid[(left + 1) % len(grid)] - slack)
    places, left, width = places[inside], left[inside], width[inside]
    # With the upper edge negated, both are floors.
    floors = np.stack([wanted.lower[inside], -wanted.upper[inside]])
    grid_floors = np.stack([on_grid.lower, -on_grid.upper])
    crossing = _crossing(grid, grid_floors, places, floors - noise, left, width)
    floors = np.where(np.isin(left, left[crossing]), -np.inf, floors)
    added = np.array(
        [
            _not_implied(grid, grid_floors[side], places, floors[side], NEGLIGIBLE * width + noise)
            for side in range(2)
        ]
    )
    lower, upper = np.where(added, floors, -np.inf)[:, kept := added.any(0)]
    band = Band(np.append(on_grid.lower, lower), np.append(on_grid.upper, -upper))
    left = left[kept]
    return Limits(band, Between(left, (places[kept] - grid[left]) / (grid[left + 1] - grid[left])))


def _tightened(
    grid: Float[np.ndarray, " k"],
    on_grid: Band,
    places: Float[np.ndarray, " m"],
    wanted: Band,
    allowance: Float[np.ndarray, " m"],
    slack: float,
) -> Band:
    """Each point also takes the bounds of all places within `slack`, as both sides of a step are.

    Where no value could meet them all, as at fracture, the point keeps its own.
    """
    nearest = np.interp(places, grid, np.arange(len(grid))).round().astype(int)
    is_near = abs(places - grid[nearest]) <= slack
    lower, upper = on_grid.lower.copy(), on_grid.upper.copy()
    higher = is_near & (wanted.lower > lower[nearest] + allowance)
    np.maximum.at(lower, nearest[higher], wanted.lower[higher])
    deeper = is_near & (wanted.upper < upper[nearest] - allowance)
    np.minimum.at(upper, nearest[deeper], wanted.upper[deeper])
    return Band(*np.where(lower < upper, [lower, upper], on_grid))


def _crossing(
    grid: Float[np.ndarray, " k"],
    grid_floors: Float[np.ndarray, "2 k"],
    places: Float[np.ndarray, " m"],
    floors: Float[np.ndarray, "2 m"],
    left: np.ndarray,
    width: Float[np.ndarray, " m"],
) -> Bool[np.ndarray, " m"]:
    """Where no straight line between the two points' bands can follow the target.

    That is so for a jump from one band to the other, as at fracture, which is left to the points.
    A peak or a dip between them cannot be checked at all, and is refused.
    """
    if not len(places):
        return np.zeros(0, bool)
    crossing = floors + interpolate(places, grid, grid_floors)[::-1] > 0
    lost = (
        crossing & (floors - width > np.maximum(grid_floors[:, left], grid_floors[:, left + 1]))
    ).any(0)
    if lost.any():
        raise InputError(
            f"Near x = {places[lost][0]:g} the target has a feature that falls between two of the "
            "model's points and exceeds the tolerance. Smooth it, crop it away, or widen the "
            "tolerance."
        )
    return crossing.any(0)


def _not_implied(
    grid: Float[np.ndarray, " k"],
    grid_floors: Float[np.ndarray, " k"],
    places: Float[np.ndarray, " m"],
    floor: Float[np.ndarray, " m"],
    allowance: Float[np.ndarray, " m"],
) -> Bool[np.ndarray, " m"]:
    """The places whose floors, with those on the grid, imply all the rest."""
    asked, added = np.flatnonzero(np.isfinite(floor)), np.zeros(len(places), bool)
    while len(asked):
        nodes, values = np.append(grid, places[added]), np.append(grid_floors, floor[added])
        nodes, values = np.sort(nodes), values[np.argsort(nodes)]
        right = np.searchsorted(nodes, places[asked])
        share = (places[asked] - nodes[right - 1]) / (nodes[right] - nodes[right - 1])
        excess = floor[asked] - (1 - share) * values[right - 1] - share * values[right]
        broken = excess > allowance[asked]
        # Each gap between two nodes takes its worst place. Beside a node that is free, the excess
        # is infinite, and the place nearest to that node does the most.
        outermost = np.where(np.isinf(values[right - 1]), share, -share)
        order = np.lexsort([outermost, -excess, right])
        order = order[broken[order]]
        added[asked[order[np.unique(right[order], return_index=True)[1]]]] = True
        asked = asked[broken & ~added[asked]]
    return added
