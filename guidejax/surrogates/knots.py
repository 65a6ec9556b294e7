"""A long, smooth curve is learnt at some of its points, and drawn as a spline between them."""

import numpy as np
import scipy
from jaxtyping import Float, Int

from guidejax.surrogates.base import Runs

FEWEST = 128  # Knots. A network with fewer outputs is hardly faster.
LARGEST_ERROR = 1e-3  # At any point of any run, as a share of how much the runs differ.


def find_knots(runs: Runs) -> Int[np.ndarray, " m"]:
    """The fewest evenly spaced points from which a spline redraws every run."""
    points, curves = len(runs.grid), runs.responses * runs.emphasis
    count = FEWEST
    while runs.jumps is None and 2 * count <= points:
        knots = np.linspace(0, points - 1, count).round().astype(int)
        if abs(spline(curves[:, knots], knots) - curves).max() <= LARGEST_ERROR:
            return knots
        count *= 2
    return np.arange(points)


def spline(
    values: Float[np.ndarray, "*n m"], knots: Int[np.ndarray, " m"]
) -> Float[np.ndarray, "*n k"]:
    """Every point's value, by a cubic spline through those at the knots."""
    return scipy.interpolate.CubicSpline(knots, values, axis=-1)(np.arange(knots[-1] + 1))
