"""Why no design meets a spec: which requirements conflict, and the least that one must give."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from guidejax.inverse.evolving import FORBIDDEN, POPULATION, forbid_outside, starts_from
from guidejax.inverse.posterior import Posterior, to_free
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.batching import batch_map
from guidejax.runtime.progress import progress
from guidejax.sampling.base import CHUNK, Particle
from guidejax.search.evolution import Cube, Evolution, Table, penalised

LEAST_GOAL = 0.5  # A requirement is not said to give so little that only a long shot would meet it.
MEMBERS_A_GOAL, MOST_MEMBERS = 16, 512
GENERATIONS, GENERATIONS_A_PARAMETER = 24, 3
TRIED_AT_ONCE, NARROWINGS = 8, 2  # Amounts, which so come to within about one part in a hundred.
LIKELIEST = 16  # The particles that are handed back.
# The shares of the chance of failing that the other requirements may use up, in the search and in
# the designs that are then tried.
SOUGHT_SHARE, SHARES = 0.8, (0.8, 0.6, 0.35, 0.1)
MOST_PURSUED = 6  # Goals that get a search of their own.


class Conflict(NamedTuple):
    """Amounts are in each requirement's own units, and NaN where giving would not help.

    Attributes:
        goal: The probability that the amounts are worked out for.
        to_meet_all: How far each requirement must give for a design to meet the whole spec.
        to_meet_itself: How far it must give for a design to meet it alone; 0 if one does.
        closest: The design that needs the least given, or else the likeliest.
        likeliest: The likeliest particles that this search met.
    """

    goal: float
    to_meet_all: Float[np.ndarray, " requirements"]
    to_meet_itself: Float[np.ndarray, " requirements"]
    closest: Float[np.ndarray, "1 d"]
    likeliest: Particle


class _Goal(NamedTuple):
    """The least shortfall of one requirement, alone or beside the others."""

    requirement: int
    alone: bool


class _Search:
    """An evolution that seeks the goals.

    The columns of its table are the log probability of the whole spec, then that of all but each
    requirement, and then each requirement's shortfall.
    """

    def __init__(
        self, posterior: Posterior, particles: Particle, chance: float, rng: np.random.Generator
    ):
        self.posterior, self.chance = posterior, chance
        self.count = posterior.likelihood.requirement_count
        self.reported = posterior.as_reported()
        self.goals = [_Goal(at, alone) for alone in (False, True) for at in range(self.count)]
        self.generations = GENERATIONS + GENERATIONS_A_PARAMETER * posterior.chart.dimension
        size = int(np.clip(MEMBERS_A_GOAL * (len(self.goals) + 1), POPULATION, MOST_MEMBERS))
        self.evolution = Evolution(
            self._measure, starts_from(particles, rng, size // CHUNK * CHUNK), rng
        )
        self.spread = self.evolution.population.table[:, 1 + self.count :].std(0) + 1e-30

    def survey(self) -> None:
        """Seek all the goals side by side, and the whole spec too."""
        members = np.arange(len(self.evolution.population.cube)) % (len(self.goals) + 1)

        def costs(table: Table) -> Float[np.ndarray, "members n"]:
            each = [self._costs(goal, SOUGHT_SHARE, table)[0] for goal in self.goals]
            return np.vstack([np.log1p(-table[:, 0]), *each])[members]

        self.evolution.run(costs, self.generations)

    def pursue(self, goal: _Goal) -> None:
        """Put a whole population on one goal, from the best that was seen for it."""
        costs, seen = partial(self._costs, goal, SOUGHT_SHARE), self.evolution.seen
        best = np.argsort(costs(seen.table)[0])[: max(len(seen.cube) // 2, POPULATION)]
        spaced = best[farthest_first(seen.cube[best], POPULATION)]
        self.evolution.population = seen.take(np.resize(spaced, POPULATION))
        self.evolution.run(costs, 2 * self.generations)

    def least_given(self, goal: _Goal) -> tuple[float, Float[np.ndarray, " d"]]:
        """The least amount among the best designs seen, or NaN, and the design that needs it."""
        seen, found = self.evolution.seen, []
        rows = [self._costs(goal, share, seen.table).argmin() for share in SHARES]
        for row in dict.fromkeys([*rows, seen.table[:, 0].argmax()]):
            vector = self.posterior.chart.vectors(seen.cube[[row]])[0]
            at = goal.requirement
            guess = abs(seen.table[row, 1 + self.count + at]) + self.spread[at]
            found.append((_least_given(self.reported, vector, goal, guess, self.chance), vector))
        return min(found, key=lambda pair: np.nan_to_num(pair[0], nan=np.inf))

    def _costs(self, goal: _Goal, share: float, table: Table) -> Float[np.ndarray, "1 n"]:
        """The others may use up this `share` of the chance of failing."""
        whole, others, shortfalls = np.split(table.T, [1, 1 + self.count])
        excess = np.where(whole <= FORBIDDEN, -whole, 0)
        if not goal.alone:
            needed = np.log1p(-share * (1 - self.chance))
            excess = np.maximum(needed - others[goal.requirement], excess)
        return penalised(shortfalls[goal.requirement] / self.spread[goal.requirement], excess)

    def _measure(self, cube: Cube) -> Table:
        particle, others, shortfalls = batch_map(
            _measure, to_free(cube), self.posterior, chunk=CHUNK
        )
        return np.column_stack([forbid_outside(self.posterior, cube, particle), others, shortfalls])


def find_conflict(
    posterior: Posterior, particles: Particle, min_probability: float, rng: np.random.Generator
) -> Conflict:
    """Survey all the requirements, and then pursue those that the refusal will speak of."""
    with progress("Looking for the conflict", None):
        search = _Search(posterior, particles, max(min_probability, LEAST_GOAL), rng)
        search.survey()
        found = {goal: search.least_given(goal) for goal in search.goals}
        named = [g for g, (amount, _) in found.items() if amount > 0 or (g.alone and amount != 0)]
        for goal in named[:MOST_PURSUED]:
            search.pursue(goal)
            found[goal] = search.least_given(goal)
    amounts, vectors = map(np.array, zip(*found.values(), strict=True))
    to_meet_all, to_meet_itself = np.split(amounts, 2)
    seen = search.evolution.seen
    likeliest = seen.cube[np.argsort(-seen.table[:, 0])[:LIKELIEST]]
    closest = posterior.chart.vectors(likeliest[:1])
    if np.isfinite(to_meet_all).any():
        closest = vectors[[np.nanargmin(to_meet_all / search.spread)]]
    scored = posterior.evaluate_all(to_free(likeliest))
    return Conflict(search.chance, to_meet_all, to_meet_itself, closest, scored)


def _least_given(
    posterior: Posterior, vector: Float[np.ndarray, " d"], goal: _Goal, guess: float, chance: float
) -> float:
    """The least amount at which this design reaches the chance, by the reported probabilities."""
    requirement, alone = goal
    offsets = np.tile(vector - posterior.chart.region.origin, (TRIED_AT_ONCE, 1))
    own = np.arange(posterior.likelihood.requirement_count) == requirement
    amounts, low = np.append(0, guess * 2.0 ** np.arange(-3, TRIED_AT_ONCE - 4)), 0.0
    for _ in range(NARROWINGS + 1):
        scores = posterior.likelihood.score_all(offsets, amounts[:, None] * own)
        enough = (scores.alone[:, requirement] if alone else scores.whole) >= np.log(chance)
        if not enough.any():
            return np.nan
        first = enough.argmax()
        low, high = amounts[first - 1] if first else low, amounts[first]
        if not high:
            break
        amounts = np.linspace(low, high, TRIED_AT_ONCE + 1)[1:]
    return float(high)


def _measure(
    position: Float[Array, " free"], posterior: Posterior
) -> tuple[Particle, Array, Array]:
    log_prior, violation = posterior.prior_terms(position)
    offsets = posterior.offsets_at(position)
    scores = posterior.likelihood.scores(offsets)
    shortfalls = posterior.likelihood.shortfalls(offsets)
    return Particle(position, log_prior, scores.whole, violation), scores.others, shortfalls
