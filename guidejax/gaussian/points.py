"""The fixed quasi-random points of the integral, and how many to take."""

from functools import cache

import numpy as np
from jaxtyping import Float
lazy from scipy.stats import qmc

MAX_POINTS = 2**20
# The weights' variance grows about in step with the pivots, so the default number of points does.
POINTS_PER_PIVOT = 4
DEFAULT_POINTS_RANGE = (512, 8192)
EDGE_MARGIN = 1e-7  # Keeps a point off the cube's faces, whose quantiles are infinite.


def default_points(pivots: int) -> int:
    """A power of two, since only then are Sobol points evenly spread."""
    least, most = DEFAULT_POINTS_RANGE
    return min(max(1 << (POINTS_PER_PIVOT * pivots - 1).bit_length(), least), most)


@cache
def sobol(points: int, dimensions: int) -> Float[np.ndarray, "dimensions points"]:
    """The integral's points. The last coordinate is the best spread."""
    cube = scrambled_sobol(points, dimensions)
    return np.roll(cube.T, -1, axis=0).clip(EDGE_MARGIN, 1 - EDGE_MARGIN)


def scrambled_sobol(points: int, dimensions: int) -> Float[np.ndarray, "points dimensions"]:
    """Always the same for one number of points, and unrelated between numbers."""
    return qmc.Sobol(dimensions, rng=points).random_base2((points - 1).bit_length())[:points]
