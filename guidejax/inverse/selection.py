"""From posterior draws to designs that are both probable and spread out."""

from functools import partial

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from guidejax.inverse.evolving import log_likelihoods, starts_from
from guidejax.inverse.posterior import Assessment, Posterior, to_free
from guidejax.inverse.question import Question
from guidejax.problem.digits import rounded
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.progress import progress
from guidejax.sampling.base import Point
from guidejax.sampling.population import Tuning, move
from guidejax.search.evolution import Cube, Evolution, Table

SURE = 0.96  # Designs this probable are all good enough, and only their spread counts.
ODDS_RATIO = 2  # Short of that, a design needs at least half the best odds.
POPULATION = 512
CHOICE = 4  # Candidates for each design asked for.
MAX_CLIMBS = 10
GENERATIONS_A_CLIMB = 4
TRIAL_DESIGNS = 8
DISTINCT = 1e-5
EXTRA_DIGITS: tuple[int, ...] = (0, 1, 2, 4)  # Tried in turn.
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
            if _has_enough(enough, n, bar, before) or climb == MAX_CLIMBS:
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


def robust_points(
    posterior: Posterior, points: Point, n: int, least: float, rng: np.random.Generator
) -> tuple[Point, float]:
    """The same from points that were found without scatter, whose likelihood costs far more.

    Evolution takes each only as far as the top begins, so that they stay apart.
    """

    def measure(cube: Cube) -> Table:
        return log_likelihoods(posterior, cube)[:, None]

    search, before = Evolution(measure, starts_from(points, rng), rng), -np.inf
    with progress("Selecting", None):
        for _ in range(MAX_CLIMBS):
            bar = _bar(search.seen.table[:, 0], least)
            if _has_enough(int(np.sum(search.seen.table >= bar)), n, bar, before):
                break
            before = bar
            search.run(partial(_short_of, bar), GENERATIONS_A_CLIMB, until_settled=False)
    (cube, table), blank = search.seen, np.zeros(len(search.seen.cube))
    return Point(to_free(cube), blank, table[:, 0], blank), _bar(table[:, 0], least)


def _short_of(bar: float, table: Table) -> Float[np.ndarray, "1 n"]:
    return np.log1p(-np.minimum(table.T, bar if bar >= np.log(SURE) else 0))


def _has_enough(count: int, n: int, bar: float, before: float) -> bool:
    # A bar that is still rising means that the top has not been seen yet.
    settled = bar >= np.log(SURE) or np.exp(bar) < 1.05 * np.exp(before)
    return bool(count >= CHOICE * n and settled)


def select(question: Question, points: Point, bar: float, n: int, least: float) -> Assessment:
    """Up to `n` distinct designs, the likeliest first, with their probabilities scored afresh."""
    posterior = question.posterior
    points = points.take(np.argsort(-points.log_likelihood, kind="stable"))
    points = points.take(posterior.allows(points.position))
    vectors = posterior.vectors(points.position)
    first = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    vectors, values = vectors[first], points.log_likelihood[first]
    # Where few clear the bar, as among a handful of discrete designs, the next best make it up.
    wanted = n + n // 8 + 2
    count = max((values >= bar).sum(), min(wanted, (np.exp(values) >= 0.8 * least).sum()))
    order = farthest_first(question.features(vectors[:count]), wanted, DISTINCT)
    # Spares come last, and those under the bar after all the others, by their likelihood.
    order = order[np.argsort(np.where(values[order] >= bar, -1, order), kind="stable")]
    found = as_written(posterior, points.position[first[order]])
    found = found.take(np.flatnonzero((found.probability >= least) & (found.probability > 0))[:n])
    return found.take(np.argsort(-found.probability, kind="stable"))


def as_written(
    posterior: Posterior,
    positions: Float[np.ndarray, "n free"],
    taken: Float[np.ndarray, "t d"] | None = None,
) -> Assessment:
    """The designs with as few digits as do no harm, and the probabilities of those very numbers.

    Rounding must not break a constraint, nor make a design equal to another or to one `taken`.
    """
    chart, cube = posterior.chart, expit(np.asarray(positions, float))
    vectors = chart.vectors(cube)
    taken, extras = vectors[:0] if taken is None else taken, EXTRA_DIGITS
    if posterior.likelihood.scatter is None or len(cube) <= TRIAL_DESIGNS:
        found = posterior.assess(vectors)
    else:  # Scoring is slow then, so a few designs show how many digits all need.
        extras = _digits_for(posterior, cube[:TRIAL_DESIGNS])
        requirements = len(set(posterior.likelihood.owners))
        found = Assessment(vectors, np.zeros(len(cube)), np.zeros((len(cube), requirements)))
    pending = np.arange(len(cube))
    for extra in (*extras, None):
        short = found.vectors[pending] if extra is None else rounded(chart, cube[pending], extra)
        others = np.vstack([taken, np.delete(found.vectors, pending, axis=0)])
        firsts = np.unique(np.vstack([others, short]), axis=0, return_index=True)[1]
        allowed = np.isin(len(others) + np.arange(len(short)), firsts)
        allowed &= chart.region.violation(short - chart.region.origin) == 0
        if len(rows := pending[allowed]):
            scored = posterior.assess(short[allowed])
            harmless = _is_harmless(scored.probability, found.probability[rows])
            for whole, part in zip(found, scored.take(harmless), strict=True):
                whole[rows[harmless]] = part
            pending = np.setdiff1d(pending, rows[harmless])
    return found


def _digits_for(posterior: Posterior, cube: Cube) -> tuple[int, ...]:
    """The extra digits from the fewest on that harm none of these designs."""
    whole = posterior.assess(posterior.chart.vectors(cube)).probability
    for at, extra in enumerate(EXTRA_DIGITS):
        short = posterior.assess(rounded(posterior.chart, cube, extra)).probability
        if _is_harmless(short.mean(), whole.mean()):
            return EXTRA_DIGITS[at:]
    return ()


def _is_harmless(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return after >= (1 - ROUNDING_LOSS) * before - ROUNDING_LOSS**2
