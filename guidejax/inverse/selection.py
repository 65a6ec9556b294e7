"""From posterior draws to designs that are both probable and spread out."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from guidejax.inverse.evolving import log_likelihoods, starts_from
from guidejax.inverse.posterior import Assessment, Posterior, to_free
from guidejax.inverse.question import Question
from guidejax.inverse.rounding import as_written
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.control import numerics, run_program, while_loop
from guidejax.runtime.progress import progress
from guidejax.runtime.seeds import next_key
from guidejax.sampling.base import Particle
from guidejax.sampling.population import Goal, Level, Tuning, move
from guidejax.search.evolution import Cube, Evolution, Table

SURE = 0.96  # Designs this probable are all good enough, and only their spread counts.
ODDS_RATIO = 2  # Short of that, a design needs at least half the best odds.
LEAST_CLIMBERS = 512
CANDIDATES_A_DESIGN = 4  # Candidates for each design asked for.
TOP_COUNT = 5  # The top is taken to be the least of so many best.
HEADROOM = 1.1  # Over `min_probability`, since designs are scored afresh.
STILL_RISING = 1.05  # The factor by which a round must raise the threshold for another to follow.
MAX_CLIMBS = 10
CLIMB_QUANTILE = 0.8  # The share of the population that a round drops.
MIXING = Goal(correlation=0.4, budget=9)
GENERATIONS_A_CLIMB = 4
CLIMBERS_STEP = 256  # Their number is a multiple of this, so that few shapes are compiled.
SPARE_SHARE, LEAST_SPARES = (
    1 / 8,
    2,
)  # Designs beyond `n`, since some fall short when scored afresh.
NEARLY = 0.8  # Of `min_probability`. The search's rougher score may be too low by so much.
DISTINCT = 1e-5  # In the parameters' standard deviations: nearer designs count as one.


def probable_particles(
    posterior: Posterior,
    particles: Particle,
    n: int,
    min_probability: float,
    rng: np.random.Generator,
    level_sets: bool = True,
) -> tuple[Particle, float]:
    """Add particles near the posterior's top, if need be, and say what log-likelihood is near it.

    Most of a posterior's mass can lie at middling probabilities. The population then climbs, by
    dropping its less likely part and spreading the rest, until it has enough at the top.

    Args:
        level_sets: Whether to try the move along level sets, which takes seconds to compile.
    """
    values = particles.log_likelihood
    size = max(LEAST_CLIMBERS, CLIMBERS_STEP * math.ceil(CANDIDATES_A_DESIGN * n / CLIMBERS_STEP))
    distinct = values[np.unique(particles.position, axis=0, return_index=True)[1]]
    best = np.sort(np.append(distinct, np.full(size, -np.inf, values.dtype)))[-size:]
    threshold = _threshold(values, min_probability)
    if _has_enough(np.sum(best >= threshold), n, threshold, -np.inf):
        return particles, float(threshold)
    floor = min(threshold, np.quantile(values, CLIMB_QUANTILE))
    population = particles.take(
        np.sort(np.resize(rng.permutation(np.flatnonzero(values >= floor)), size))
    )
    limits = np.array([n, min_probability, floor, threshold], values.dtype)
    with progress("Selecting", None):
        climb = run_program(
            _climb, posterior, population, best, limits, np.array(level_sets), next_key(rng)
        )
    particles = particles.join(climb.visited.take(np.s_[: int(climb.count) * size]))
    return particles, float(_threshold(particles.log_likelihood, min_probability))


class _Climb(NamedTuple):
    """A climb so far. `visited` holds each round's population, the latest first."""

    population: Particle
    tuning: Tuning
    visited: Particle
    best: Float[Any, " size"]  # The highest log-likelihoods of distinct particles.
    floor: Float[Any, ""]
    threshold: Float[Any, ""]
    count: Int[Any, ""]
    goes_on: Bool[Any, ""]


def _climb(
    posterior: Posterior,
    population: Particle,
    best: Float[Any, " size"],
    limits: Float[Any, " 4"],
    level_sets: Bool[Any, ""],
    key: PRNGKeyArray,
) -> _Climb:
    """Spread the population above a floor, raise the floor, and repeat. It is a pure function.

    Args:
        limits: The number of designs, `min_probability`, the first floor and the first threshold.
    """
    xp, size, (n, min_probability, floor, threshold) = numerics(), len(best), limits

    def rise(state: _Climb) -> _Climb:
        level = Level(1.0, state.floor)
        moved, tuning, _ = move(key, state.population, posterior, state.tuning, level, MIXING)
        values, is_new = moved.log_likelihood, (moved.position != state.population.position).any(1)
        best = xp.sort(xp.append(state.best, xp.where(is_new, values, -np.inf)))[-size:]
        threshold, count = _threshold(best, min_probability), state.count + 1
        done = _has_enough((best >= threshold).sum(), n, threshold, state.threshold)
        floor = xp.minimum(threshold, xp.sort(values)[int(CLIMB_QUANTILE * size)])
        # Those above the floor are copied, side by side, to fill the population again.
        above = (values >= floor).cumsum()
        population = moved.take(xp.searchsorted(above, (xp.arange(size) + 0.5) / size * above[-1]))
        visited = moved.join(state.visited.take(np.s_[:-size]))
        goes_on = ~done & (count < MAX_CLIMBS)
        return _Climb(population, tuning, visited, best, floor, threshold, count, goes_on)

    blank, tuning = (
        population.take(np.zeros(MAX_CLIMBS * size, int)),
        Tuning.first(posterior, level_sets),
    )
    first = _Climb(population, tuning, blank, best, floor, threshold, 0, True)
    return while_loop(lambda state: state.goes_on, rise, first)


def _threshold(log_likelihoods: Float[Any, " n"], min_probability: Any) -> Float[Any, ""]:
    """The log-likelihood from which a design counts as being at the top."""
    xp = numerics()
    # Not the very best, which owes something to the noise of the integration.
    best = xp.sort(log_likelihoods)[-TOP_COUNT:]
    top = xp.exp(xp.where(best > -np.inf, best, best[-1]).min().astype(float))
    good = xp.minimum(SURE, top / (top + ODDS_RATIO * (1 - top)))
    return xp.log(
        xp.maximum(good, xp.minimum(HEADROOM * min_probability, top)) + xp.finfo(top.dtype).tiny
    )


def robust_particles(
    posterior: Posterior,
    particles: Particle,
    n: int,
    min_probability: float,
    rng: np.random.Generator,
) -> tuple[Particle, float]:
    """The same from particles that were found without scatter, whose likelihood costs far more.

    Evolution takes each only as far as the top begins, so that they stay apart.
    """

    def measure(cube: Cube) -> Table:
        return log_likelihoods(posterior, cube)[:, None]

    search, before = Evolution(measure, starts_from(particles, rng), rng), -np.inf
    with progress("Selecting", None):
        for _ in range(MAX_CLIMBS):
            threshold = _threshold(search.seen.table[:, 0], min_probability)
            if _has_enough(int(np.sum(search.seen.table >= threshold)), n, threshold, before):
                break
            before = threshold
            search.run(partial(_cost_below, threshold), GENERATIONS_A_CLIMB, until_settled=False)
    (cube, table), blank = search.seen, np.zeros(len(search.seen.cube))
    return Particle(to_free(cube), blank, table[:, 0], blank), float(
        _threshold(table[:, 0], min_probability)
    )


def _cost_below(threshold: float, table: Table) -> Float[np.ndarray, "1 n"]:
    """A cost that falls as the likelihood rises, and is level from a sure threshold on."""
    return np.log1p(-np.minimum(table.T, threshold if threshold >= np.log(SURE) else 0))


def _has_enough(count: Any, n: Any, threshold: Any, before: Any) -> Bool[Any, ""]:
    """Whether `count` candidates above the threshold will do for `n` designs."""
    # A threshold that is still rising means that the top has not been seen yet.
    settled = (threshold >= np.log(SURE) - 1e-6) | (threshold < np.log(STILL_RISING) + before)
    return settled & (count >= CANDIDATES_A_DESIGN * n)


def select(
    question: Question, particles: Particle, threshold: float, n: int, min_probability: float
) -> Assessment:
    """Up to `n` distinct designs, the likeliest first, with their probabilities scored afresh."""
    posterior = question.posterior
    particles = particles.take(np.argsort(-particles.log_likelihood, kind="stable"))
    particles = particles.take(posterior.allows(particles.position))
    vectors = posterior.vectors(particles.position)
    first = np.sort(np.unique(vectors, axis=0, return_index=True)[1])
    vectors, values = vectors[first], particles.log_likelihood[first]
    # Where few clear the threshold, as among a few discrete designs, the next best make it up.
    wanted = n + int(SPARE_SHARE * n) + LEAST_SPARES
    count = max(
        (values >= threshold).sum(), min(wanted, (np.exp(values) >= NEARLY * min_probability).sum())
    )
    order = farthest_first(question.features(vectors[:count]), wanted, DISTINCT)
    # Spares come last, and those under the threshold after all the others, by their likelihood.
    order = order[np.argsort(np.where(values[order] >= threshold, -1, order), kind="stable")]
    found = as_written(posterior, particles.position[first[order]])
    found = found.take(
        np.flatnonzero((found.probability >= min_probability) & (found.probability > 0))[:n]
    )
    return found.take(np.argsort(-found.probability, kind="stable"))
