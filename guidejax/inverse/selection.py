"""From posterior draws to designs that are both probable and spread out."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from scipy.special import expit

from guidejax.inverse.evolving import log_likelihoods, starts_from
from guidejax.inverse.posterior import Assessment, Posterior, to_free
from guidejax.inverse.question import Question
from guidejax.problem.digits import rounded
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.control import numerics, run_program, while_loop
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Point
from guidejax.sampling.population import Goal, Level, Tuning, move
from guidejax.search.evolution import Cube, Evolution, Table

SURE = 0.96  # Designs this probable are all good enough, and only their spread counts.
ODDS_RATIO = 2  # Short of that, a design needs at least half the best odds.
POPULATION = 512
CHOICE = 4  # Candidates for each design asked for.
LUCKY = 5  # The top is taken to be the least of so many best.
HEADROOM = 1.1  # Over `min_probability`, since designs are scored afresh.
STILL_RISING = 1.05  # The factor by which a round must raise the threshold for another to follow.
MAX_CLIMBS = 10
CLIMB_QUANTILE = 0.8  # The share of the population that a round drops.
SPREAD = Goal(correlation=0.4, budget=9)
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
    size, values = max(POPULATION, -(-CHOICE * n // 256) * 256), points.log_likelihood
    distinct = values[np.unique(points.position, axis=0, return_index=True)[1]]
    best = np.sort(np.append(distinct, np.full(size, -np.inf, values.dtype)))[-size:]
    threshold = _threshold(values, least)
    if _has_enough(np.sum(best >= threshold), n, threshold, -np.inf):
        return points, float(threshold)
    floor = min(threshold, np.quantile(values, CLIMB_QUANTILE))
    population = points.take(
        np.sort(np.resize(rng.permutation(np.flatnonzero(values >= floor)), size))
    )
    limits = np.array([n, least, floor, threshold], values.dtype)
    with progress("Selecting", None):
        climb = run_program(_climb, posterior, population, best, limits, next_key(rng))
    points = points.join(climb.visited.take(np.s_[: int(climb.count) * size]))
    return points, float(_threshold(points.log_likelihood, least))


class _Climb(NamedTuple):
    """A climb so far. `visited` holds each round's population, the latest first."""

    population: Point
    tuning: Tuning
    visited: Point
    best: Float[Any, " size"]  # The highest log-likelihoods of distinct points.
    floor: Float[Any, ""]
    threshold: Float[Any, ""]
    count: Int[Any, ""]
    goes_on: Bool[Any, ""]


def _climb(
    posterior: Posterior,
    population: Point,
    best: Float[Any, " size"],
    limits: Float[Any, " 4"],
    key: PRNGKeyArray,
) -> _Climb:
    """Spread the population above a floor, raise the floor, and repeat. It is a pure function."""
    xp, size, (n, least, floor, threshold) = numerics(), len(best), limits

    def rise(state: _Climb) -> _Climb:
        level = Level(1.0, state.floor)
        moved, tuning, _ = move(key, state.population, posterior, state.tuning, level, SPREAD)
        values, is_new = moved.log_likelihood, (moved.position != state.population.position).any(1)
        best = xp.sort(xp.append(state.best, xp.where(is_new, values, -np.inf)))[-size:]
        threshold, count = _threshold(best, least), state.count + 1
        done = _has_enough((best >= threshold).sum(), n, threshold, state.threshold)
        floor = xp.minimum(threshold, xp.sort(values)[int(CLIMB_QUANTILE * size)])
        # Those above the floor are copied, side by side, to fill the population again.
        above = (values >= floor).cumsum()
        population = moved.take(xp.searchsorted(above, (xp.arange(size) + 0.5) / size * above[-1]))
        visited = moved.join(state.visited.take(np.s_[:-size]))
        goes_on = ~done & (count < MAX_CLIMBS)
        return _Climb(population, tuning, visited, best, floor, threshold, count, goes_on)

    blank, tuning = population.take(np.zeros(MAX_CLIMBS * size, int)), Tuning.first(posterior)
    first = _Climb(population, tuning, blank, best, floor, threshold, 0, True)
    return while_loop(lambda state: state.goes_on, rise, first)


def _threshold(log_likelihoods: Float[Any, " n"], least: Any) -> Float[Any, ""]:
    """The log-likelihood from which a design counts as being at the top."""
    xp = numerics()
    # Not the very best, which owes something to the noise of the integration.
    best = xp.sort(log_likelihoods)[-LUCKY:]
    top = xp.exp(xp.where(best > -np.inf, best, best[-1]).min().astype(float))
    good = xp.minimum(SURE, top / (top + ODDS_RATIO * (1 - top)))
    return xp.log(xp.maximum(good, xp.minimum(HEADROOM * least, top)) + xp.finfo(top.dtype).tiny)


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
            threshold = _threshold(search.seen.table[:, 0], least)
            if _has_enough(int(np.sum(search.seen.table >= threshold)), n, threshold, before):
                break
            before = threshold
            search.run(partial(_short_of, threshold), GENERATIONS_A_CLIMB, until_settled=False)
    (cube, table), blank = search.seen, np.zeros(len(search.seen.cube))
    return Point(to_free(cube), blank, table[:, 0], blank), float(_threshold(table[:, 0], least))


def _short_of(threshold: float, table: Table) -> Float[np.ndarray, "1 n"]:
    return np.log1p(-np.minimum(table.T, threshold if threshold >= np.log(SURE) else 0))


def _has_enough(count: Any, n: Any, threshold: Any, before: Any) -> Bool[Any, ""]:
    # A threshold that is still rising means that the top has not been seen yet.
    settled = (threshold >= np.log(SURE) - 1e-6) | (threshold < np.log(STILL_RISING) + before)
    return settled & (count >= CHOICE * n)


def select(question: Question, points: Point, threshold: float, n: int, least: float) -> Assessment:
    """Up to `n` distinct designs, the likeliest first, with their probabilities scored afresh."""
    posterior = question.posterior
    points = points.take(np.argsort(-points.log_likelihood, kind="stable"))
    points = points.take(posterior.allows(points.position))
    vectors = posterior.vectors(points.position)
    first = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    vectors, values = vectors[first], points.log_likelihood[first]
    # Where few clear the threshold, as among a few discrete designs, the next best make it up.
    wanted = n + n // 8 + 2
    count = max((values >= threshold).sum(), min(wanted, (np.exp(values) >= 0.8 * least).sum()))
    order = farthest_first(question.features(vectors[:count]), wanted, DISTINCT)
    # Spares come last, and those under the threshold after all the others, by their likelihood.
    order = order[np.argsort(np.where(values[order] >= threshold, -1, order), kind="stable")]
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
