"""Designs with few digits, and the probabilities of the numbers as they are written."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from guidejax.inverse.posterior import Assessment, Posterior
from guidejax.problem.digits import rounded
from guidejax.search.evolution import Cube

TRIAL_DESIGNS = 8  # Under scatter, those that show how many digits all need.
EXTRA_DIGITS: tuple[int, ...] = (0, 1, 2, 4)  # Tried in turn.
ROUNDING_LOSS = 0.005  # The share of its probability that a design may lose to shorter digits.


def as_written(
    posterior: Posterior,
    positions: Float[np.ndarray, "n free"],
    taken: Float[np.ndarray, "t d"] | None = None,
) -> Assessment:
    """The designs with as few digits as do no harm, and the probabilities of those very numbers.

    Rounding must not break a constraint, nor make a design equal to another or to one `taken`.
    """
    posterior = posterior.as_reported()
    chart, cube = posterior.chart, expit(np.asarray(positions, float))
    vectors = chart.vectors(cube)
    taken, extras = vectors[:0] if taken is None else taken, EXTRA_DIGITS
    if posterior.likelihood.scatter is None or len(cube) <= TRIAL_DESIGNS:
        found = posterior.assess(vectors)
    else:  # Scoring is slow then, so a few designs show how many digits all need.
        extras = _digits_for(posterior, cube[:TRIAL_DESIGNS])
        requirements = posterior.likelihood.requirement_count
        found = Assessment(vectors, np.zeros(len(cube)), np.zeros((len(cube), requirements)))
    pending = np.arange(len(cube))
    for extra in (*extras, None):
        shortened = (
            found.vectors[pending] if extra is None else rounded(chart, cube[pending], extra)
        )
        allowed = _are_new(shortened, np.vstack([taken, np.delete(found.vectors, pending, axis=0)]))
        allowed &= chart.region.violation(shortened - chart.region.origin) == 0
        if len(rows := pending[allowed]):
            scored = posterior.assess(shortened[allowed])
            harmless = _is_harmless(scored.probability, found.probability[rows])
            for whole, part in zip(found, scored.take(harmless), strict=True):
                whole[rows[harmless]] = part
            pending = np.setdiff1d(pending, rows[harmless])
    return found


def _are_new(
    vectors: Float[np.ndarray, "n d"], others: Float[np.ndarray, "m d"]
) -> Bool[np.ndarray, " n"]:
    """Which rows equal none of the others, and no earlier row."""
    firsts = np.unique(np.vstack([others, vectors]), axis=0, return_index=True)[1]
    return np.isin(len(others) + np.arange(len(vectors)), firsts)


def _digits_for(posterior: Posterior, cube: Cube) -> tuple[int, ...]:
    """The extra digits from the fewest on that harm none of these designs."""
    whole = posterior.assess(posterior.chart.vectors(cube)).probability
    for at, extra in enumerate(EXTRA_DIGITS):
        shortened = posterior.assess(rounded(posterior.chart, cube, extra)).probability
        if _is_harmless(shortened.mean(), whole.mean()):
            return EXTRA_DIGITS[at:]
    return ()


def _is_harmless(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    return after >= (1 - ROUNDING_LOSS) * before - ROUNDING_LOSS**2
