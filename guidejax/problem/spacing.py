"""Distances between designs."""

import numpy as np
import scipy
from jaxtyping import Float, Int


def squared_distances(
    first: Float[np.ndarray, "n d"], second: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, "n m"]:
    return scipy.spatial.distance.cdist(first, second, "sqeuclidean")


def farthest_first(
    points: Float[np.ndarray, "n d"],
    most: int,
    apart: float = 0.0,
    *,
    taken: Float[np.ndarray, "t d"] | None = None,
    log_weights: Float[np.ndarray, " n"] | float = 0.0,
) -> Int[np.ndarray, " m"]:
    """Max-min selection: the first point, then each time the one farthest from those chosen.

    Distances count times a weight, and from any points already `taken` too. It stops early rather
    than take a point within `apart` of another.
    """
    chosen: list[int] = []
    points = np.asarray(points, float)
    nearest = np.full(len(points), 1e300)
    if taken is not None and len(taken):
        nearest = scipy.spatial.KDTree(taken).query(points)[0] ** 2
    while len(chosen) < min(most, len(points)) and (free := nearest > apart**2).any():
        merit = np.log(np.where(free, nearest, 1)) / 2 + log_weights
        chosen.append(int(np.where(free, merit, -np.inf).argmax()))
        nearest = np.minimum(nearest, ((points - points[chosen[-1]]) ** 2).sum(1))
    return np.array(chosen, int)
