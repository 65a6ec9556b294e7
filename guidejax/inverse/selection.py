"""From posterior draws to designs that are both probable and spread out."""

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.inverse.posterior import Posterior
from guidejax.model.model import Model
from guidejax.problem.chart import Encoder
from guidejax.problem.digits import rounded
from guidejax.problem.space import Space
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.progress import progress
from guidejax.sampling.base import Point
from guidejax.sampling.population import Tuning, move

SURE = 0.96  # Designs this probable are all good enough, and only their spread counts.
ODDS_RATIO = 2  # Short of that, a design needs at least half the best odds.
POPULATION = 512
CHOICE = 4  # Candidates for each design asked for.
MAX_CLIMBS = 10
DISTINCT = 1e-5
EXTRA_DIGITS = (0, 1, 2, 4)  # Tried in turn.
ROUNDING_LOSS = 0.005  # The share of its probability that a design may lose to shorter digits.


def probable_points(
    posterior: Posterior, points: Point, n: int, least: float, rng: np.random.Generator
) -> tuple[Point, float]:
    """Add points near the posterior's top, if need be, and say what log-likelihood counts as such.

    Most of a posterior's mass can lie at middling probabilities. The population then climbs, by
    dropping its less likely part and spreading the rest, until it has enough at the top.
    """
    size = max(POPULATION, -(-CHOICE * n // 256) * 256)
    population, tuning, before = points, Tuning(), -np.inf
    with progress("Selecting", None):
        for climb in range(MAX_CLIMBS + 1):
            values = population.log_likelihood
            bar = _bar(points.log_likelihood, least)
            enough = len(np.unique(points.position[points.log_likelihood >= bar], axis=0))
            # A bar that is still rising means that the top has not been seen yet.
            settled = bar >= np.log(SURE) or np.exp(bar) < 1.05 * np.exp(before)
            if (enough >= CHOICE * n and settled) or climb == MAX_CLIMBS:
                break
            floor, before = min(bar, np.quantile(values, 0.8)), bar
            kept = np.flatnonzero(values >= floor)
            population = population.take(np.sort(np.resize(rng.permutation(kept), size)))
            population, tuning, _ = move(
                population, posterior, rng, tuning, moves=9, memory=0.5, floor=floor
            )
            points = points.join(population)
    return points, bar


def _bar(log_likelihoods: Float[np.ndarray, " n"], least: float) -> float:
    # Not the very best, which owes something to the noise of the integration.
    top = np.exp(np.sort(log_likelihoods)[-5:][0].astype(float))
    bar = min(SURE, top / (top + ODDS_RATIO * (1 - top)))
    return float(np.log(max(bar, min(1.1 * least, top), 1e-300)))


def select(
    model: Model,
    space: Space,
    posterior: Posterior,
    points: Point,
    bar: float,
    n: int,
    least: float,
) -> tuple[Float[np.ndarray, "m d"], Float[np.ndarray, " m"]]:
    """Up to `n` distinct designs, the likeliest first, with their probabilities scored afresh."""
    points = points.take(np.argsort(-points.log_likelihood, kind="stable"))
    points = points.take(posterior.allows(points.position))
    vectors = posterior.vectors(points.position)
    first = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    vectors, values = vectors[first], points.log_likelihood[first]
    # Where few clear the bar, as among a handful of discrete designs, the next best make it up.
    wanted = n + n // 8 + 2
    count = max((values >= bar).sum(), min(wanted, (np.exp(values) >= 0.8 * least).sum()))
    vectors = vectors[:count]
    features = Encoder.of(space, posterior.chart.region.probes())(vectors - space.origin)
    order = farthest_first(features, wanted, DISTINCT)
    # Spares come last, and those under the bar after all the others, by their likelihood.
    order = order[np.argsort(np.where(values[order] >= bar, -1, order), kind="stable")]
    vectors, probability = as_written(model, posterior, points.position[first[order]])
    kept = np.flatnonzero((probability >= least) & (probability > 0))[:n]
    kept = kept[np.argsort(-probability[kept], kind="stable")]
    return vectors[kept], probability[kept]


def as_written(
    model: Model,
    posterior: Posterior,
    positions: Float[np.ndarray, "n free"],
    taken: Float[np.ndarray, "t d"] | None = None,
) -> tuple[Float[np.ndarray, "n d"], Float[np.ndarray, " n"]]:
    """The designs with as few digits as do no harm, and the probabilities of those very numbers.

    Rounding must not break a constraint, nor make a design equal to another or to one `taken`.
    """
    chart, cube = posterior.chart, expit(np.asarray(positions, float))
    vectors = chart.vectors(cube)
    probability = model.probability(posterior.limits, vectors - model.space.origin)
    taken, pending = vectors[:0] if taken is None else taken, np.arange(len(vectors))
    for extra in EXTRA_DIGITS:
        if not len(pending):
            break
        short = rounded(chart, cube[pending], extra)
        scored = model.probability(posterior.limits, short - model.space.origin)
        others = np.vstack([taken, np.delete(vectors, pending, axis=0)])
        firsts = np.unique(np.vstack([others, short]), axis=0, return_index=True)[1]
        harmless = (
            np.isin(len(others) + np.arange(len(short)), firsts)
            & (chart.region.violation(short - chart.region.origin) == 0)
            & (scored >= (1 - ROUNDING_LOSS) * probability[pending] - ROUNDING_LOSS**2)
        )
        done, pending = pending[harmless], pending[~harmless]
        vectors[done], probability[done] = short[harmless], scored[harmless]
    return vectors, probability
