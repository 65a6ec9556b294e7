"""What the searches by evolution share: where they start, and how they score a point."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.inverse.posterior import Posterior, to_free
from guidejax.problem.spacing import farthest_first
from guidejax.sampling.base import Point
from guidejax.search.evolution import EDGE, Cube

POPULATION = 128
FORBIDDEN = -1e18  # A log-likelihood below any real one, for a point outside the space.
LIKELIEST = 0.5  # The share of the given points among which the starts are spread.
AT_RANDOM = (
    0.2  # The share of the starts that lie anywhere, since the likely ones may all be alike.
)


def starts_from(points: Point, rng: np.random.Generator, size: int = POPULATION) -> Cube:
    """The likeliest point, others far apart among the likelier ones, and some anywhere."""
    order = np.argsort(-points.log_likelihood, kind="stable")
    cube = expit(points.position[order[: max(size, int(LIKELIEST * len(order)))]].astype(float))
    chosen = cube[farthest_first(cube, size - int(AT_RANDOM * size))]
    return np.vstack([chosen, rng.random((size - len(chosen), cube.shape[1]))]).clip(EDGE, 1 - EDGE)


def log_likelihoods(posterior: Posterior, cube: Cube) -> Float[np.ndarray, " n"]:
    return within(posterior, cube, posterior.points(to_free(cube)))


def within(posterior: Posterior, cube: Cube, points: Point) -> Float[np.ndarray, " n"]:
    """The log-likelihoods; outside the space, far less, and the less the farther out."""
    violation = posterior.chart.violation(cube) + (points.log_prior == -np.inf)
    return np.where(violation > 0, FORBIDDEN * (1 + violation), points.log_likelihood)
