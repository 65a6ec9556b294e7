"""A second look before a target is refused, and then its nearest miss.

Far from a band, the likeliest design is often just the one that the model knows least. So the
nearest miss has a search of its own, for the design that needs the band widened least.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

from guidejax.inverse.posterior import Posterior, to_free
from guidejax.inverse.support import WALL
from guidejax.model.model import Model
from guidejax.problem.digits import rounded
from guidejax.problem.draws import draw
from guidejax.problem.space import Space
from guidejax.runtime.batching import batch_map
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Point
from guidejax.search.polish import polish
from guidejax.search.pso import PSO

MARGIN = 1.0  # In standard deviations: a miss that the model is unsure of counts as larger.
LEAST_SURVIVAL = 0.2  # Of the best chance of a run ending well. No miss is nearest without a curve.
MAX_RUNS = 5_000
DRAWS, DESCENTS = 2048, 16


class Nearness(eqx.Module):
    """Minus the largest miss of the band, on the scale on which the curves were learnt."""

    posterior: Posterior
    scale: Float[Array, " places"]
    least_log_survival: Float[Any, ""]

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        chart = self.posterior.chart
        return jnp.where(chart.violation(cube) == 0, self.at(chart.offsets(cube)), -jnp.inf)

    def at(self, offsets: Float[Array, " d"]) -> Float[Array, ""]:
        forecast, (lower, upper) = self.posterior.forecast(offsets), self.posterior.band
        miss = jnp.maximum(lower - forecast.mean, forecast.mean - upper)
        miss = (miss + MARGIN * jnp.sqrt(forecast.total_variance())) * self.scale
        possible = forecast.log_survival >= self.least_log_survival
        return jnp.where(possible & ~jnp.isnan(miss).any(), -miss.max(), -jnp.inf)


class Misfit(eqx.Module):
    """Minus the log of the predicted curve's squared distance from the band's middle.

    The likelihood of a precise model is a needle among many local tops. This has wide basins.
    """

    posterior: Posterior
    scale: Float[Array, " places"]

    def __call__(self, cube: Float[Array, " free"]) -> Float[Array, ""]:
        chart, (lower, upper) = self.posterior.chart, self.posterior.band
        mean = self.posterior.forecast(chart.offsets(cube)).mean
        wanted = jnp.where(
            jnp.isfinite(upper - lower), (lower + upper) / 2, mean.clip(lower, upper)
        )
        gaps = (mean - jax.lax.stop_gradient(wanted)) * self.scale / self.scale.max()
        return -jnp.log((gaps**2).mean() + 1e-12) - (chart.violation(cube) / WALL) ** 2


def descend(model: Model, posterior: Posterior, search: PSO, rng: np.random.Generator) -> Point:
    """Allowed points, the likeliest first, from descents on the misfit from many starts."""
    misfit = Misfit(posterior, posterior.between.extend(model.scale))
    draws = draw(posterior.chart, DRAWS, rng)
    starts = draws[np.argsort(-batch_map(_misfit, draws, misfit, chunk=64))[:DESCENTS]]
    ends = polish(misfit, starts, search.polish) if search.polish else starts
    points = posterior.points(to_free(np.vstack([ends, starts])))
    points = points.take(posterior.allows(points.position) & (points.log_prior > -np.inf))
    return points.take(np.argsort(-points.log_likelihood))


def _misfit(cube: Float[Array, " free"], misfit: Misfit) -> Float[Array, ""]:
    return misfit(cube)


def nearest_miss(
    model: Model,
    space: Space,
    posterior: Posterior,
    search: PSO,
    points: Point,
    rng: np.random.Generator,
) -> Float[np.ndarray, "1 d"]:
    """The best of a search, of the `points` seen so far, and of the runs in the space."""
    chart = posterior.chart
    starts = draw(chart, search.swarms * search.particles, rng)
    survival = model.survival(chart.vectors(starts) - model.space.origin).max()
    least = np.log(max(LEAST_SURVIVAL * survival, 1e-30))
    nearness = Nearness(posterior, posterior.between.extend(model.scale), np.asarray(least))
    *_, swarms = search.maximise(nearness, starts, next_key(rng))
    cube = np.vstack([*swarms.best, expit(points.position[: len(starts)])]).astype(float)
    candidates = rounded(chart, cube, 0)
    if model.runs is not None:
        candidates = np.vstack([candidates, space.vectors(model.runs.designs[:MAX_RUNS])])
    candidates = np.vstack([candidates, chart.vectors(starts[:1])])
    offsets = candidates - space.origin
    inside = np.flatnonzero(chart.region.violation(offsets) == 0)
    return candidates[inside[[batch_map(_nearness, offsets[inside], nearness, chunk=64).argmax()]]]


def _nearness(offsets: Float[Array, " d"], nearness: Nearness) -> Float[Array, ""]:
    return nearness.at(offsets)
