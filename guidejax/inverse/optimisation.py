"""The best designs that are still probable, or those along the trade-off between objectives."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logit

from guidejax.inverse.evolving import RANDOM_SHARE, log_likelihoods, starts_from
from guidejax.inverse.posterior import Assessment, to_free
from guidejax.inverse.question import Question
from guidejax.inverse.rounding import as_written
from guidejax.problem.spacing import farthest_first
from guidejax.runtime.progress import progress
from guidejax.sampling.base import Particle
from guidejax.search.evolution import Costs, Cube, Evolution, Members, Table, penalised

STAGES = 2  # After each, the search's own probabilities are checked against the reported ones.
GENERATIONS, GENERATIONS_A_PARAMETER = 16, 4  # The most in a stage.
CHECKED_DESIGNS = 8  # Designs by which that is done.
LARGEST_GAP = 1.5  # In log odds, between the two kinds of probability.
CERTAIN = 0.9995  # Beyond it, neither kind tells designs apart.
# How much worse than the best a design may be, in standard deviations among the probable designs.
WINDOW = 0.06
SPREADING_GENERATIONS, TRIES_A_DESIGN = 16, 8  # The least of each, in which to fill that window.
HEADROOMS = 0.0, 0.3, 0.8, 2.0  # In log odds: room that is left in turn, until enough designs pass.
END_HEADROOMS = -0.15, 0.0, 0.15, 0.4  # The same for the very best, which are all tried at once.
SPARES = 4  # Candidates beyond those that are needed, as some will fall short.
APART = 0.01  # In the parameters' standard deviations: nearer designs count as one.
MEMBERS_AN_END = 8  # Members that seek each end of a trade-off.
BALANCE = 0.02  # The weight of every objective for every member, which rules out needless waste.


def optimise(
    question: Question,
    particles: Particle,
    n: int,
    min_probability: float,
    rng: np.random.Generator,
) -> Assessment:
    """Up to `n` designs with a probability of `min_probability` or more, by their first objective.

    The table of the search has the log odds of a design, and then its costs.
    """
    posterior, objectives = question.posterior, question.objectives
    assert objectives is not None

    def measure(cube: Cube) -> Table:
        costs = objectives.costs_of(posterior.chart.offsets(cube))
        return np.column_stack([_log_odds(log_likelihoods(posterior, cube)), costs])

    with progress("Optimising", None):
        search = Evolution(measure, starts_from(particles, rng), rng)
        first = search.population.table
        spread = _spread(first[first[:, 0] >= np.quantile(first[:, 0], RANDOM_SHARE), 1:])
        weights, wanted = (
            _weights(len(spread), len(search.population.cube), rng),
            _logit(min_probability),
        )
        floor = wanted
        generations = GENERATIONS + GENERATIONS_A_PARAMETER * posterior.chart.dimension
        for _ in range(STAGES):
            search.run(_costs(weights, spread, floor), generations)
            floor = wanted + _overestimate(question, search.population, wanted)
        if len(spread) == 1:
            _spread_out(search, floor, WINDOW * spread[0], n)
        return _passing(question, search.seen, n, min_probability, floor, spread)


def _logit(probability: Any) -> Any:
    return logit(np.clip(probability, 1e-12, CERTAIN))


def _log_odds(log_probability: Float[np.ndarray, " n"]) -> Float[np.ndarray, " n"]:
    return log_probability - np.log1p(-np.exp(log_probability).clip(0, 1 - 1e-7))


def _spread(costs: Float[np.ndarray, "n objectives"]) -> Float[np.ndarray, " objectives"]:
    spread = np.ma.masked_invalid(costs).std(0).filled(0)
    return np.where(spread > 0, spread, 1)


def _weights(objectives: int, members: int, rng: np.random.Generator) -> Float[np.ndarray, "n m"]:
    """Each member's interest in each objective."""
    if objectives == 1:
        return np.ones((1, 1))
    weights = rng.dirichlet(np.ones(objectives), members)
    weights[: MEMBERS_AN_END * objectives] = np.eye(objectives).repeat(MEMBERS_AN_END, axis=0)
    return weights


def _costs(
    weights: Float[np.ndarray, "n m"], spread: Float[np.ndarray, " m"], floor: float
) -> Costs:
    """Chebyshev's: the largest weighted distance from the best that is known of each objective."""

    def costs(table: Table) -> Float[np.ndarray, "members n"]:
        scaled, known = table[:, 1:] / spread, (table[:, 0] >= floor) & np.isfinite(table).all(1)
        if known.any():
            front = scaled[known][undominated(scaled[known])]
            reach = np.ptp(front, axis=0)
            scaled = (scaled - front.min(0)) / np.where(reach > 0, reach, 1)
        worst = (weights[:, None] * scaled).max(-1) + BALANCE * scaled.sum(-1)
        return penalised(worst, floor - table[:, 0])

    return costs


def _overestimate(question: Question, population: Members, wanted: float) -> float:
    """By how much the search's log odds exceed the reported ones, near those that are wanted."""
    nearest = population.take(np.argsort(abs(population.table[:, 0] - wanted))[:CHECKED_DESIGNS])
    reported = question.posterior.assess(question.posterior.chart.vectors(nearest.cube)).probability
    gaps = nearest.table[:, 0].clip(_logit(0.0), _logit(1.0)) - _logit(reported)
    return float(np.median(gaps).clip(-LARGEST_GAP, LARGEST_GAP))


def _spread_out(search: Evolution, floor: float, window: float, n: int) -> None:
    """Let the population drift over all that is probable and nearly as good as the best."""
    odds, costs = search.seen.table.T
    if not (known := (odds >= floor) & np.isfinite(costs)).any():
        return
    edge = costs[known].min() + window
    inside = search.seen.take(known & (costs <= edge))
    chosen = farthest_first(inside.cube, size := len(search.population.cube))
    search.population = search.population.join(inside.take(chosen)).take(np.arange(-size, 0))

    def level(table: Table) -> Float[np.ndarray, "1 n"]:
        return penalised(np.maximum(table[:, 1], edge) / window, floor - table[:, 0])[None]

    search.run(level, max(SPREADING_GENERATIONS, TRIES_A_DESIGN * n // size), until_settled=False)


def _passing(
    question: Question,
    seen: Members,
    n: int,
    min_probability: float,
    floor: float,
    spread: Float[np.ndarray, " objectives"],
) -> Assessment:
    """Choose, score afresh, and choose again with more room while too few pass."""
    posterior, untried = question.posterior.as_reported(), np.isfinite(seen.table).all(1)
    features = question.features(posterior.chart.vectors(seen.cube))
    costs = seen.table[:, 1:] / spread
    found = posterior.assess(posterior.chart.vectors(seen.cube[:0]))

    def probable(headroom: float) -> Int[np.ndarray, " m"]:
        return np.flatnonzero(untried & (seen.table[:, 0] >= min(floor + headroom, _logit(1.0))))

    # The very best may just fail, so each objective's best is tried at several levels of room.
    ends = [rows[costs[rows].argmin(0)] for rows in map(probable, END_HEADROOMS) if len(rows)]
    for headroom in HEADROOMS:
        if len(found.vectors) >= n or not len(rows := probable(headroom)):
            break
        rows = rows[_best_and_varied(features[rows], costs[rows], n - len(found.vectors) + SPARES)]
        rows, ends = np.unique(np.concatenate([rows, *ends])), []
        untried[rows] = False
        scored = as_written(posterior, to_free(seen.cube[rows]), found.vectors)
        found = found.join(scored.take(scored.probability >= min_probability))
        own = question.costs(found.vectors) / spread
        found = found.take(_best_and_varied(question.features(found.vectors), own, n))
    return found


def _best_and_varied(
    features: Float[np.ndarray, "n features"], costs: Float[np.ndarray, "n objectives"], count: int
) -> Int[np.ndarray, " m"]:
    """The best, and others far apart, in the order of the first objective.

    With one objective they lie in a window that widens until it holds enough. With more, they lie
    along the trade-off.
    """
    order, window = np.lexsort(costs.T[::-1]), WINDOW
    if costs.shape[1] > 1:
        order = order[undominated(costs[order])]
        return order[np.sort(farthest_first(costs[order] / _spread(costs[order]), count))]
    while len(order):
        inside = order[costs[order, 0] <= costs[order[0], 0] + window]
        chosen = farthest_first(features[inside], count, APART)
        if len(chosen) == count or len(inside) == len(order):
            return inside[np.sort(chosen)]
        window *= 2
    return order


def undominated(costs: Float[np.ndarray, "n objectives"]) -> Bool[np.ndarray, " n"]:
    """The rows that no other matches in every cost and beats in one. Of equal rows, the first."""
    kept, left = np.zeros(len(costs), bool), np.lexsort(costs.T[::-1])
    while len(left):
        kept[left[0]] = True
        left = left[(costs[left] < costs[left[0]]).any(1)]
    return kept
