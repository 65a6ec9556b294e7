"""Fitting a `PlaceWidening` to the places where the held-out runs jumped."""

import numpy as np
from jaxtyping import Float

from guidejax.model.jump_place import PlaceWidening, chance, steepness
from guidejax.surrogates.base import Moments, Runs

POWERS, FACTORS = np.linspace(0, 1, 5), np.geomspace(1, 3, 37)  # The values that are tried.
RESAMPLES = 200
CAUTION = 0.95  # The quantile of the resamples' best powers that is kept.
# Of the logarithm of the best factor. The calibration's heavy tails already supply the rest.
OWN_SHARE = 0.7
LEAST_STEEPNESS = 1e-3


def fit_place_widening(held: Runs, moments: Moments) -> PlaceWidening | None:
    """The widening under which the chances that the jump has come have the least Brier score.

    Summed over the points, that is the ranked probability score of the place, which one stray run
    cannot rule. A Bayesian bootstrap of the runs shows how large the power may really be.
    """
    points = len(held.grid)
    if moments.jump is None or held.jumps is None or (held.jumps == points).all():
        return None
    log_odds, passed = moments.jump.log_odds, np.arange(points) >= held.jumps[:, None]
    typical = max(np.median(steepness(log_odds)[held.jumps < points]), LEAST_STEEPNESS)

    def widening(power: float, overall: float) -> PlaceWidening:
        return PlaceWidening(*(np.array(value, np.float32) for value in (typical, power, overall)))

    def scores(power: float) -> Float[np.ndarray, "factors n"]:
        widened = (widening(power, factor).log_odds(log_odds) for factor in FACTORS)
        return np.stack([((chance(each) - passed) ** 2).sum(1) for each in widened])

    shares = np.random.default_rng(0).dirichlet(np.ones(len(passed)), RESAMPLES)
    resampled = np.stack([scores(power) for power in POWERS]) @ shares.T
    power = int(np.quantile(resampled.min(1).argmin(0), CAUTION, method="nearest"))
    return widening(POWERS[power], FACTORS[resampled[power].mean(1).argmin()] ** OWN_SHARE)
