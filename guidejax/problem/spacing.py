"""Distances between designs."""

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial.distance import cdist


def squared_distances(
    first: Float[np.ndarray, "n d"], second: Float[np.ndarray, "m d"]
) -> Float[np.ndarray, "n m"]:
    return cdist(first, second, "sqeuclidean")


def farthest_first(
    points: Float[np.ndarray, "n d"], most: int, apart: float = 0.0
) -> Int[np.ndarray, " m"]:
    """Max-min selection: the first point, then each time the one farthest from those chosen.

    It stops early rather than take a point within `apart` of another.
    """
    chosen: list[int] = []
    nearest = np.full(len(points), np.inf)
    while len(chosen) < min(most, len(points)) and nearest.max() > apart**2:
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, squared_distances(points[chosen[-1:]], points)[0])
    return np.array(chosen, int)
