"""Why no design meets a spec: which requirements conflict, and the least that one must give."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.evolving import FORBIDDEN, POPULATION, starts_from, within
from guidejax.inverse.posterior import Posterior, to_free
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.sampling.base import CHUNK, Point
from guidejax.search.evolution import Cube, Evolution, Table, limited

LEAST_GOAL = 0.5  # A requirement is not said to give so little that only a long shot would meet it.
MEMBERS_A_GOAL, MOST_MEMBERS = 16, 512
GENERATIONS, GENERATIONS_A_PARAMETER = 24, 3
TRIED_AT_ONCE, NARROWINGS = 8, 2  # Amounts, which so come to within about one part in a hundred.
LIKELIEST = 16


class Conflict(NamedTuple):
    """Amounts are in each requirement's own units, and NaN where giving would not help.

    Attributes:
        goal: The probability that the amounts are worked out for.
        to_meet_all: How far each requirement must give for a design to meet the whole spec.
        to_meet_itself: How far it must give for a design to meet it alone; 0 if one does.
        closest: The design that needs the least given, or else the likeliest.
        likeliest: The likeliest points that this search met.
    """

    goal: float
    to_meet_all: Float[np.ndarray, " requirements"]
    to_meet_itself: Float[np.ndarray, " requirements"]
    closest: Float[np.ndarray, "1 d"]
    likeliest: Point


def find_conflict(
    posterior: Posterior, points: Point, least: float, rng: np.random.Generator
) -> Conflict:
    """One population seeks, side by side, each requirement's best alone and beside the others."""
    count, goal = len(set(posterior.likelihood.owners)), max(least, LEAST_GOAL)

    def measure(cube: Cube) -> Table:
        point, others, shortfalls = batch_map(_measure, to_free(cube), posterior, chunk=CHUNK)
        return np.column_stack([within(posterior, cube, point), others, shortfalls])

    size = int(np.clip(MEMBERS_A_GOAL * (2 * count + 1), POPULATION, MOST_MEMBERS))
    search = Evolution(measure, starts_from(points, rng, size // CHUNK * CHUNK), rng)
    spread = search.population.table[:, 1 + count :].std(0) + 1e-30

    def by_goal(table: Table) -> Float[np.ndarray, "goals n"]:
        """The costs for the whole spec, each requirement beside the others, and each alone."""
        whole, others, shortfalls = np.split(table.T, [1, 1 + count])
        outside = np.where(whole <= FORBIDDEN, -whole, 0)
        # The others may use up half of the chance of failing.
        excess = np.maximum(np.log((1 + goal) / 2) - others, outside)
        scaled = shortfalls / spread[:, None]
        return np.vstack([np.log1p(-whole), limited(scaled, excess), limited(scaled, outside)])

    goals = np.arange(len(search.population.cube)) % (2 * count + 1)
    generations = GENERATIONS + GENERATIONS_A_PARAMETER * points.position.shape[1]
    with progress("Looking for the conflict", None):
        search.run(lambda table: by_goal(table)[goals], generations)
        seen = search.seen
        best = seen.take(by_goal(seen.table).argmin(1))
        vectors = posterior.chart.vectors(best.cube)
        guesses = abs(best.table[1:, 1 + count :]) + spread
        amounts = np.array(
            [
                _least_given(posterior, vector, at % count, guess[at % count], goal, at >= count)
                for at, (vector, guess) in enumerate(zip(vectors[1:], guesses, strict=True))
            ]
        )
    to_meet_all, to_meet_itself = np.split(amounts, 2)
    nearest = np.argmin(np.append(1e30, np.nan_to_num(to_meet_all / spread, nan=np.inf)))
    likeliest = posterior.points(to_free(seen.cube[np.argsort(-seen.table[:, 0])[:LIKELIEST]]))
    return Conflict(goal, to_meet_all, to_meet_itself, vectors[[nearest]], likeliest)


def _least_given(
    posterior: Posterior,
    vector: Float[np.ndarray, " d"],
    requirement: int,
    guess: float,
    goal: float,
    alone: bool,
) -> float:
    """The least amount at which this design reaches the goal, by the reported probabilities."""
    offsets = np.tile(vector - posterior.chart.region.origin, (TRIED_AT_ONCE, 1))
    own = np.arange(len(set(posterior.likelihood.owners))) == requirement
    amounts, low = np.append(0, guess * 2.0 ** np.arange(-3, TRIED_AT_ONCE - 4)), 0.0
    for _ in range(NARROWINGS + 1):
        scores = posterior.likelihood.score_all(offsets, amounts[:, None] * own)
        enough = (scores.alone[:, requirement] if alone else scores.whole) >= np.log(goal)
        if not enough.any():
            return np.nan
        first = enough.argmax()
        low, high = amounts[first - 1] if first else low, amounts[first]
        if not high:
            break
        amounts = np.linspace(low, high, TRIED_AT_ONCE + 1)[1:]
    return float(high)


def _measure(position: Float[Array, " free"], posterior: Posterior) -> tuple[Point, Array, Array]:
    log_prior, violation = posterior.prior_terms(position)
    offsets = posterior.chart.offsets(1 / (1 + jnp.exp(-position)))
    scores, shortfalls = (
        posterior.likelihood.scores(offsets),
        posterior.likelihood.shortfalls(offsets),
    )
    return Point(position, log_prior, scores.whole, violation), scores.others, shortfalls
