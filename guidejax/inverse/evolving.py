"""What the searches by evolution share: where they start, and how they score a particle."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.inverse.posterior import Posterior, to_free
from guidejax.problem.spacing import farthest_first
from guidejax.sampling.base import Particle
from guidejax.search.evolution import Cube
from guidejax.search.pso import FACE_GAP

POPULATION = 128
FORBIDDEN = -1e18  # A log-likelihood below any real one, for a particle outside the space.
LIKELIER_SHARE = 0.5  # The share of the given particles among which the starts are spread.
# The share of the starts that lie anywhere, since the likely ones may all be alike.
RANDOM_SHARE = 0.2


def starts_from(particles: Particle, rng: np.random.Generator, size: int = POPULATION) -> Cube:
    """The likeliest particle, others far apart among the likelier ones, and some anywhere."""
    order = np.argsort(-particles.log_likelihood, kind="stable")
    cube = expit(
        particles.position[order[: max(size, int(LIKELIER_SHARE * len(order)))]].astype(float)
    )
    chosen = cube[farthest_first(cube, size - int(RANDOM_SHARE * size))]
    return np.vstack([chosen, rng.random((size - len(chosen), cube.shape[1]))]).clip(
        FACE_GAP, 1 - FACE_GAP
    )


def log_likelihoods(posterior: Posterior, cube: Cube) -> Float[np.ndarray, " n"]:
    """Those of rows of the cube, with a penalty outside the space."""
    return forbid_outside(posterior, cube, posterior.evaluate_all(to_free(cube)))


def forbid_outside(
    posterior: Posterior, cube: Cube, particles: Particle
) -> Float[np.ndarray, " n"]:
    """The log-likelihoods; outside the space, far less, and the less the farther out."""
    violation = posterior.chart.violation(cube) + (particles.log_prior == -np.inf)
    return np.where(violation > 0, FORBIDDEN * (1 + violation), particles.log_likelihood)
