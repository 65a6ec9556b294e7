"""The search for designs whose probability is not negligible (Sec. 2.3)."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.sparse.linalg import cg
from jaxtyping import Array, Float
from scipy.special import expit

from guidejax.errors import InputError
from guidejax.gaussian.box import FAR
from guidejax.gaussian.interval import Interval
from guidejax.inverse.posterior import Posterior, to_free
from guidejax.problem.draws import draw
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Point
from guidejax.search.polish import polish
from guidejax.search.pso import PSO, ROUND

STABILISER = 1.0  # t in Eq. 4.
COVERAGE_WEIGHT = 1.0  # λ in Eq. 4.
GRACE = 3  # Rounds that the other swarms get once one has arrived.
STARTS = 64
WALL = 0.003  # The violation of the constraints that costs a descent as much as a factor of e.


class Score(eqx.Module):
    """Eq. 4, over the points that the target bounds."""

    posterior: Posterior

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        chart, band = self.posterior.chart, self.posterior.band
        offsets = chart.offsets(cube)
        forecast = self.posterior.forecast(offsets)
        variance = forecast.covariance.variance
        asked = band.binding & (variance > 0)
        precision = jnp.where(asked, variance**-0.5, 0)
        lower, upper = (
            jnp.where(asked, jnp.clip((edge - forecast.mean) * precision, -FAR, FAR), far)
            for edge, far in zip(band, (-FAR, FAR), strict=True)
        )
        # A one-sided band has no target curve, so there the distance is to its edge.
        closed = jnp.isfinite(band.upper - band.lower)
        residual = jnp.where(closed, (lower + upper) / 2, jnp.clip(0, lower, upper))

        def correlate(vector: Array) -> Array:
            return precision * forecast.covariance.times(precision * vector) + 1e-3 * vector

        count = jnp.maximum(asked.sum(), 1)
        distance = jnp.sqrt(abs(residual @ cg(correlate, residual, maxiter=12)[0]) / count)
        coverage = Interval.of(lower, upper).log_mass.sum() / count
        allowed = (chart.violation(cube) == 0) & (chart.log_prior(offsets, in_cube=True) > -jnp.inf)
        score = COVERAGE_WEIGHT * coverage - jnp.log(STABILISER + distance)
        score += forecast.log_survival
        return jnp.where(allowed, score, -jnp.inf)


class Ascent(eqx.Module):
    """The log-likelihood itself, compressed so that L-BFGS-B copes far out, behind a soft wall."""

    posterior: Posterior

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        point = self.posterior.point(jnp.log(cube) - jnp.log1p(-cube))
        return -jnp.log1p(-point.log_likelihood) - (point.violation / WALL) ** 2


def find_support(
    posterior: Posterior, search: PSO, floor: float, rng: np.random.Generator
) -> tuple[Point, int]:
    """Allowed points, the likeliest first, and the iterations spent.

    The swarms stop once they reach a log-likelihood of `floor`.
    """
    starts = draw(posterior.chart, search.swarms * search.particles, rng)
    found = posterior.points(to_free(starts))
    rounds = since_arrival = 0
    with progress("Searching", search.iterations) as advance:
        for swarms in search.maximise(Score(posterior), starts, next_key(rng)):
            latest = posterior.points(to_free(swarms.best.reshape(starts.shape)))
            values = _merit(latest).reshape(search.swarms, -1)
            found, rounds = found.join(latest), rounds + 1
            since_arrival += bool(_merit(found).max() >= floor)
            if (values.max(1) >= floor).all() or since_arrival > GRACE:
                break
            advance(ROUND)
    if not since_arrival and search.polish:
        leaders = swarms.best[np.arange(search.swarms), values.argmax(1)]
        summits = polish(Ascent(posterior), leaders, search.polish)
        # A summit may lie just past a constraint, so the way there is tried as well.
        way = 1 - np.append(0, np.geomspace(1e-4, 0.5, 15))[:, None, None]
        found = found.join(
            posterior.points(to_free(np.vstack(leaders + way * (summits - leaders))))
        )
    order = np.argsort(-_merit(found), kind="stable")
    order = order[(_merit(found) > -np.inf)[order] & posterior.allows(found.position[order])]
    if not len(order):
        raise InputError(
            "The constraints hold only by less than single precision can tell. State the "
            "parameters as differences from a nominal value."
        )
    return found.take(order), rounds * ROUND


def chain_starts(found: Point) -> Float[np.ndarray, "starts free"]:
    """Well separated points among the likeliest."""
    likely = found.position[found.log_likelihood >= found.log_likelihood[0] - 4]
    return likely[farthest_first(expit(likely), STARTS)]


def _merit(points: Point) -> Float[np.ndarray, " n"]:
    allowed = (points.violation == 0) & (points.log_prior > -np.inf)
    return np.where(allowed, points.log_likelihood, -np.inf)
