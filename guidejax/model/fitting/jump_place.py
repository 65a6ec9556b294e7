"""Fitting a `PlaceWidening` to the places where the held-out runs jumped."""

import numpy as np
from jaxtyping import Float

from guidejax.model.jump_place import PlaceWidening, chance, steepness
from guidejax.surrogates.base import Moments, Runs

POWERS, FACTORS = np.linspace(0, 1, 5), np.geomspace(1, 3, 37)  # The values that are tried.
RESAMPLES = 200
CAUTION = 0.95  # The quantile of the resamples' best values that is kept.
LEAST_STEEPNESS = 1e-3


def fit_place_widening(
    held: Runs, moments: Moments
) -> tuple[PlaceWidening, PlaceWidening] | tuple[None, None]:
    """The widening that suits the held-out runs best, and a cautious one for a search.

    The best gives the chances that the jump has come the least Brier score. Summed over the points,
    that is the ranked probability score of the place, which one stray run cannot rule. A Bayesian
    bootstrap of the runs shows how large each value may really be.
    """
    points = len(held.grid)
    if moments.jump is None or held.jumps is None or (held.jumps == points).all():
        return None, None
    log_odds, passed = moments.jump.log_odds, np.arange(points) >= held.jumps[:, None]
    typical = max(np.median(steepness(log_odds)[held.jumps < points]), LEAST_STEEPNESS)

    def widening(power: float, overall: float) -> PlaceWidening:
        return PlaceWidening(*(np.array(value, np.float32) for value in (typical, power, overall)))

    def scores(power: float) -> Float[np.ndarray, "factors n"]:
        widened = (widening(power, factor).log_odds(log_odds) for factor in FACTORS)
        return np.stack([((chance(each) - passed) ** 2).sum(1) for each in widened])

    shares = np.random.default_rng(0).dirichlet(np.ones(len(passed)), RESAMPLES)
    resampled = np.stack([scores(power) for power in POWERS]) @ shares.T
    power = _cautious(resampled.min(1))
    best, cautious = resampled[power].mean(1).argmin(), _cautious(resampled[power])
    return widening(POWERS[power], FACTORS[best]), widening(POWERS[power], FACTORS[cautious])


def _cautious(scores: Float[np.ndarray, "values resamples"]) -> int:
    """The index of a value that is as large as the best one in most resamples."""
    return int(np.quantile(scores.argmin(0), CAUTION, method="nearest"))
