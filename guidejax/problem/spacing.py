"""Distances between designs."""

import numpy as np
import scipy
from jaxtyping import Float, Int


def squared_distances(
    first: Float[np.ndarray, "n d"], second: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, "n m"]:
    return scipy.spatial.distance.cdist(first, second, "sqeuclidean")


def farthest_first(
    designs: Float[np.ndarray, "n d"],
    most: int,
    apart: float = 0.0,
    *,
    taken: Float[np.ndarray, "t d"] | None = None,
    log_weights: Float[np.ndarray, " n"] | float = 0.0,
) -> Int[np.ndarray, " m"]:
    """Max-min selection: the first design, then each time the one farthest from those chosen.

    Distances count times a weight, and from any designs already `taken` too. It stops early rather
    than take one within `apart` of another.
    """
    chosen: list[int] = []
    designs = np.asarray(designs, float)
    nearest = np.full(len(designs), 1e300)
    if taken is not None and len(taken):
        nearest = scipy.spatial.KDTree(taken).query(designs)[0] ** 2
    while len(chosen) < min(most, len(designs)) and (free := nearest > apart**2).any():
        merit = np.log(np.where(free, nearest, 1)) / 2 + log_weights
        chosen.append(int(np.where(free, merit, -np.inf).argmax()))
        nearest = np.minimum(nearest, ((designs - designs[chosen[-1]]) ** 2).sum(1))
    return np.array(chosen, int)
